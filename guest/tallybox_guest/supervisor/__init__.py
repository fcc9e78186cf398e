"""The process that owns the stream and enforces the limits. It runs none of the job's code and trusts none."""
