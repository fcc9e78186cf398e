"""Explains failures and likely mistakes to the model that wrote the code. Runs in the job's process."""
