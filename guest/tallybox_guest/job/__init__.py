"""What all code in the job's process may need to know about the job: its inputs, source, paths and channel."""
