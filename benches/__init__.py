"""Benchmarks of the real binary and its alternatives. Start them with `benches/run`. They need Linux and Docker."""
