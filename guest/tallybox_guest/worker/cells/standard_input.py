"""Gives a command its standard input as that arrives.

Each piece is the answer to a call of the tool `stdin`. So it is hashed and stored as any answer is, and a replay reads
it from the record.
"""

from __future__ import annotations

import _thread
import binascii
import json
import os
import signal

from ...shared import frames
from ...tools.answers import Answers, Application, Call, Recorded

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ...job.channel import Channel
    from ...job.inputs import Inputs

_TOOL = "stdin"
_CALL = b'{"name":"stdin","arguments":{}}'


def fork_feeder(inputs: Inputs, channel: Channel) -> None:
    """Returns in a child, whose input is a pipe. This process fills that, and ends as the child does."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        os.dup2(reading, 0)
        return
    os.close(reading)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The child gets it too.
    answers = Application(channel, inputs.tmp) if inputs.has_application else Recorded(inputs.tool_parts)
    _thread.start_new_thread(_feed, (answers, writing))
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os._exit(status if status >= 0 else 128 - status)


def _feed(answers: Answers, pipe: int) -> None:
    """The pipe stays open unless the caller closes it: input that never came must not pass as all of it."""
    while True:
        answers.add(call := Call(_TOOL, _CALL))
        try:
            answers.settle(call)
            if not isinstance(answer := call.parts.get("answer.json"), bytes):
                return
            if (piece := json.loads(answer)["bytes"]) is None:
                os.close(pipe)
                return
            frames.write_all(pipe, binascii.a2b_base64(piece))
        except (BrokenPipeError, EOFError):
            return
