"""What runs inside a WebAssembly instance, around the same worker as everywhere else."""
