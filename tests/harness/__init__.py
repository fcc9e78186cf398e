"""What the system tests and the benchmarks start: the real binary, and a throw-away PostgreSQL."""
