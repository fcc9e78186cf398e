"""The calls that a WebAssembly instance makes to the process that holds it. The first byte of each names it."""

# With the most bytes, in digits. Answers with those that have come from the supervisor.
READ = b"r"
# With bytes for the supervisor.
WRITE = b"w"
# With the most seconds, or with nothing. The answer is empty if no input has come.
AWAIT_INPUT = b"a"
# Answers with the supervisor's clock, the CPU seconds so far, and the size of the memory.
USAGE, USAGE_FORMAT = b"u", "<ddQ"

# Where an instance finds the packages that hold fonts, which `installation.py` puts there.
FONT_PACKAGES = "/usr/local/share"
# WASI can give one folder several names, which serve where a container has links.
WORKSPACE_PATHS = ("/workspace", "/mnt/data", "/home/user")
