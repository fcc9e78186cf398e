"""The relay container's first process. It ends with the stream, or if none comes, so that the pod ends by itself."""

import _signal  # type: ignore[import-not-found]
import os
import time

_signal.signal(_signal.SIGTERM, lambda *_: os._exit(0))  # A first process ignores the signals that it does not handle.
time.sleep(30)
try:
    while True:
        os.kill(-1, 0)  # This fails once it is alone in its container.
        time.sleep(1)
except ProcessLookupError:
    pass
