"""Patches Python and its libraries to work repeatably, with no screen or network. Runs in the job's process."""
