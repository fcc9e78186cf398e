"""The job's process: loads the inputs, prepares and runs the code, and reports to the supervisor."""
