"""Benchmarks of the real binary against its peers. Start them with `benches/run`. They need Linux and Docker."""
