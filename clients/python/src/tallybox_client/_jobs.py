"""Runs a job to its end, answering its tool calls on the way."""

import threading
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from ._call_ledger import CallLedger
from ._events import read_events
from ._function_calls import answer_call, undeliverable
from ._models import Execution, Finished, ToolCall
from ._requests import Operation, Pause, Regardless, Request, Together, fetch, in_background, route
from ._tool_results import error_answer, results_request
from ._toolbox import Function
from .errors import Conflict, ServiceError, StaleTurn, TallyboxError

# By name. None if this client is not the one to answer.
Functions = Mapping[str, Function] | None

MAX_BACKGROUND_JOBS = 1000
_FIRST_PAUSE_SECONDS = 0.005
_LONGEST_PAUSE_SECONDS = 0.2
# The statuses that find fault with an answer, and not with the key or the service.
_ANSWER_REFUSED = (400, 409, 413, 415, 422)


@dataclass(frozen=True)
class Job:
    """The request that starts a job, and the functions that answer its calls."""

    request: Request
    functions: Functions


def read_execution(execution_id: str) -> Operation[Execution]:
    return _record(Request("GET", route("executions", execution_id)))


def wait_for_end(execution_id: str) -> Operation[Execution]:
    response = yield Request("GET", route("executions", execution_id, "events"), waits_for_job=True)
    return next(event.execution for event in read_events(response.iter_bytes()) if isinstance(event, Finished))


def stop_request(execution_id: str) -> Request:
    return Request("POST", route("executions", execution_id, "stop"))


class Jobs:
    """A client has one, so that all of its conversations and threads know which calls have been run."""

    def __init__(self) -> None:
        self._ledger = CallLedger()
        self._lock = threading.Lock()
        # The functions of the jobs that were started in the background, oldest first.
        self._background: OrderedDict[str, Functions] = OrderedDict()

    def run(self, job: Job) -> Operation[Execution]:
        """With functions it returns only the final record, and stops the job if it cannot see it to its end."""
        if job.functions is None:
            return (yield from _record(job.request))
        try:
            execution = yield from _record(job.request)
        except (Exception, GeneratorExit):
            raise
        except BaseException:
            yield Regardless(_stop_unseen(job.request))
            raise
        try:
            return (yield from self.finish(execution, job.functions))
        except GeneratorExit:
            raise
        except BaseException:
            yield Regardless(self._stop(execution.id))
            raise

    def start(self, job: Job) -> Operation[Execution]:
        """Returns the unfinished record at once. The job's calls are answered by `wait`."""
        execution = yield from _record(in_background(job.request))
        if job.functions:
            with self._lock:
                self._background[execution.id] = job.functions
                if len(self._background) > MAX_BACKGROUND_JOBS:
                    self._background.popitem(last=False)
        return execution

    def wait(self, execution_id: str) -> Operation[Execution]:
        if (functions := self._background.get(execution_id)) is None:
            return (yield from wait_for_end(execution_id))
        execution = yield from self.finish((yield from read_execution(execution_id)), functions)
        with self._lock:
            self._background.pop(execution_id, None)
        return execution

    def finish(self, execution: Execution, functions: Mapping[str, Function]) -> Operation[Execution]:
        pause = _FIRST_PAUSE_SECONDS
        while not execution.is_final:
            if later := (yield from self._answer(execution, functions, background=False)):
                execution, pause = later, _FIRST_PAUSE_SECONDS
                continue
            # The job is busy, or another thread is running its calls.
            yield Pause(pause)
            execution, pause = (yield from read_execution(execution.id)), min(2 * pause, _LONGEST_PAUSE_SECONDS)
        return execution

    def answer_in_stream(self, event: ToolCall, functions: Functions) -> Operation[None]:
        """Goes by the record, which has the job's turn, and has no calls if the job has ended since the event."""
        if functions is not None and not event.more:
            yield from self._answer((yield from read_execution(event.execution_id)), functions, background=True)

    def _answer(
        self, execution: Execution, functions: Mapping[str, Function], *, background: bool
    ) -> Operation[Execution | None]:
        """Answers the calls that the record lists, and returns a later record if the reply had one."""
        calls = execution.tool_calls if execution.status == "waiting" else []
        if not calls:
            return None
        overlapping = {name for name, function in functions.items() if function.is_concurrent and len(calls) > 1}
        yield Together(
            self._take_up(execution, [call for call in calls if call.name not in overlapping], functions),
            [self._take_up(execution, [call], functions) for call in calls if call.name in overlapping],
        )
        if not (answers := self._ledger.undelivered(call.id for call in calls)):
            return None
        later = None
        try:
            later = yield from _record(results_request(execution.id, answers.values(), background=background))
        except ServiceError as error:
            _raise_unless_refused(error)
            yield from _deliver_singly(execution.id, answers, error)
        self._ledger.drop_answers(answers)
        return later

    def _take_up(
        self, execution: Execution, calls: Iterable[ToolCall], functions: Mapping[str, Function]
    ) -> Operation[None]:
        for call in calls:
            if not self._ledger.claim(call.id):
                continue
            answer: bytes | None = error_answer(call.id, "The application was interrupted. The tool may have run.")
            try:
                answer = yield from answer_call(execution, call, functions.get(call.name))
            finally:
                if answer:
                    self._ledger.keep(call.id, answer)

    def _stop(self, execution_id: str) -> Operation[None]:
        with suppress(TallyboxError):
            yield replace(stop_request(execution_id), repeatable=False)
            self._ledger.drop_answers_of(execution_id)


def _record(request: Request) -> Operation[Execution]:
    return Execution.from_record((yield from fetch(request)))


def _stop_unseen(request: Request) -> Operation[None]:
    """Stops a job whose first reply has not come. Its idempotency key gives its id."""
    with suppress(TallyboxError):
        execution = yield from _record(replace(in_background(request), repeatable=False, waits_for_job=False))
        yield replace(stop_request(execution.id), repeatable=False)


def _raise_unless_refused(error: ServiceError) -> None:
    if error.status not in _ANSWER_REFUSED:
        raise error


def _deliver_singly(execution_id: str, answers: Mapping[str, bytes], refusal: ServiceError) -> Operation[None]:
    """After a refusal of all the answers, finds those at fault and sends an error in their place."""
    for call_id, answer in answers.items():
        if len(answers) > 1:
            try:
                yield results_request(execution_id, [answer], background=True)
                continue
            except ServiceError as error:
                _raise_unless_refused(error)
                refusal = error
        # Either refusal means that the call needs no more: it has another answer, or has failed with its turn.
        with suppress(Conflict, StaleTurn):
            yield results_request(execution_id, [undeliverable(call_id, refusal)], background=True)
