"""What a diagnosis may look at. Import this module only under `TYPE_CHECKING`, since `typing` is slow to load."""

from typing import Any, Protocol

from ..job.channel import Channel
from ..job.inputs import Inputs
from ..shared.messages import Run


class FailedJob(Protocol):
    request: Run
    inputs: Inputs
    channel: Channel
    # The code as it was compiled, after any repair.
    text: str
    # The code's global variables.
    namespace: dict[str, Any]
