"""The worker's process on the `wasm` backend. It runs natively, and holds the instance in which the worker runs."""
