"""Chooses how a query's rows travel: the fastest way that keeps their types, and gives `data` the same values.

- A file goes as it is.
- A list goes as JSON, unless it is too long for that.
- A small table or cursor goes as JSON, unless that would lose a type.
- A large one goes as Parquet, unless that would change a value and the rows can be read again for JSON.

Parquet needs pyarrow, here and in the sandbox. It is optional, so the modules that use it are imported late.
"""

import itertools
from contextlib import suppress

from ._encoding import encode
from ._files import PARQUET, path_in
from ._requests import Operation, Request, fetch, read_conversation, route, work
from ._rows_post import JSON, RowsPost
from ._sources import INSTALL_ARROW, Source, has_pyarrow, open_source
from ._spool import Overflow
from .errors import EncodingError, ServiceError, TallyboxError, TooLarge

# The most that the service takes as JSON rows, unless its operator has changed that.
MAX_JSON_BYTES = 48 << 20
# Up to here JSON is about as fast as Parquet, and needs no library in the sandbox.
SMALL_CELLS = 20_000
_SAMPLE_ROWS = 100


def rows_request(post: RowsPost, environment: str | None = None) -> Operation[Request]:
    """`environment` is where the rows will be read, if it is known. Otherwise the conversation's defaults say."""
    result = post.result
    if path := path_in(result.rows):
        return (yield from work(lambda _: post.of_path(path)))
    if result.options:
        raise EncodingError("`options` are for reading a file, and these rows are not in one")
    roads = yield from work(lambda caller: _Roads(post, open_source(result.rows, caller)))
    if request := (yield from work(lambda _: roads.json_if_it_suits())):
        return request
    sandbox_reads_parquet = yield from _sandbox_reads_parquet(post.query.conversation_id, environment)
    return (yield from work(lambda _: roads.parquet_if_it_suits(sandbox_reads_parquet)))


def advice_on(error: TallyboxError, request: Request) -> str:
    if isinstance(error, TooLarge) and request.headers.get("Content-Type") == JSON and not has_pyarrow():
        return f" To send large results as Parquet, {INSTALL_ARROW}."
    return ""


def _sandbox_reads_parquet(conversation_id: str, chosen: str | None) -> Operation[bool]:
    """False if the conversation's code runs in an environment that is known to lack pyarrow."""
    try:
        if conversation_id and not chosen:
            chosen = (yield from fetch(read_conversation(conversation_id)))["defaults"].get("environment")
        environments = (yield from fetch(Request("GET", route("environments"))))["items"]
    except ServiceError:
        return True
    used = (found for found in environments if (found["name"] == chosen if chosen else found["default"]))
    return all("pyarrow" in found["installed"] for found in used if found["revision"] or found["status"] == "ready")


class _Roads:
    def __init__(self, post: RowsPost, source: Source) -> None:
        self._post = post
        self._source = source
        self._is_too_long_for_json = False
        # Programs that pass a frame or a table rely on `data` as JSON gives it. For a cursor, types come first.
        self._must_keep_values = source.can_be_read_again

    def json_if_it_suits(self) -> Request | None:
        if not has_pyarrow():
            return self._post.of_json(self._source)
        if self._source.is_list:
            return self._json_if_it_fits()
        from ._arrow_tables import suits_json

        if self._source.hold_if_within(SMALL_CELLS) and suits_json(self._source.batches):
            return self._json_if_it_fits()
        return None

    def parquet_if_it_suits(self, sandbox_reads_parquet: bool) -> Request:
        from ._arrow_tables import NoColumnarForm, TableMaker
        from ._parquet import write_parquet

        post, source = self._post, self._source
        if not sandbox_reads_parquet and not source.can_be_read_again:
            return post.of_json(source)
        if (post.has_long_notes or not sandbox_reads_parquet) and (request := self._json_if_it_fits()):
            return request
        maker = TableMaker(post.result.types or {})
        try:
            file = write_parquet(source.batches, maker, post.files)
        except NoColumnarForm:
            if not source.can_be_read_again:
                raise
            return post.of_json(source)
        if self._must_keep_values and not maker.keeps_values and (request := self._json_if_it_fits()):
            return request
        return post.of_file(file, PARQUET)

    def _json_if_it_fits(self) -> Request | None:
        """It leaves the source for another road to read, and so never tries one that can be read only once."""
        if self._is_too_long_for_json or not self._source.can_be_read_again:
            return None
        # Rows that are plainly too many are spared the seconds that it takes to write JSON up to the limit.
        if self._estimated_json_bytes() <= MAX_JSON_BYTES:
            with suppress(Overflow):
                return self._post.of_json(self._source, MAX_JSON_BYTES)
        self._is_too_long_for_json = True
        return None

    def _estimated_json_bytes(self) -> int:
        """By the shortest of the first rows."""
        row_count = sum(batch.row_count for batch in self._source.batches)
        if row_count <= _SAMPLE_ROWS:
            return 0
        return row_count * min(len(encode(row)) for row in itertools.islice(self._source.rows(), _SAMPLE_ROWS))
