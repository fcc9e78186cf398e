"""Turns what the code produced into the result, tables, figures and citations. Runs in the job's process."""
