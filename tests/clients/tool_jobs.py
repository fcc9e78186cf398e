"""What the tests of tools inside a job share."""

PRELUDE = """
import asyncio, tallybox
acall, call = tallybox.tools.acall, tallybox.tools.call
def together(*calls):
    return asyncio.gather(*calls, return_exceptions=True)
"""


def double(n: int) -> int:
    """Twice the number."""
    return 2 * n
