"""One query result that a job was given. Its bytes are kept, and each form of its rows is built when it is needed."""

from __future__ import annotations

from . import json_text, refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    from .arrow_reader import ArrowReader
    from .content import Content
    from .json_reader import JsonReader

# Fewer bytes of JSON than this are parsed in less time than a job would notice. The host never withholds them.
_SMALL_BYTES = 128 << 10
# The profiles allow `data` this share of their memory as JSON. Larger rows are meant for `df` and SQL.
_DICTS_SHARE = 3 / 128


class Table:
    """`folder` is such as `results/1`, or empty for inline rows. Rows that were withheld have no text or content."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.name = ""
        self.is_chosen = False
        self.memory_bytes = 0
        self.envelope = b"{}"
        self.types: dict[str, str] = {}
        self.file_name = ""
        self.text: bytes | None = None
        self.content: Content | None = None
        # The list of dicts that the code has been given, and may have changed.
        self.given_rows: list[Any] | None = None
        self.on_rows_given: Callable[[Table], None] | None = None
        self.was_given_as_frame = False
        self._spare_rows: list[Any] | None = None
        self._spare_frame: Any = None
        self._first_columns: list[str] | None = None
        self._reader: JsonReader | ArrowReader | None = None

    @property
    def is_earlier(self) -> bool:
        return self.folder.startswith("earlier/")

    @property
    def is_queried(self) -> bool:
        """Whether the job itself asked for it, with a query tool."""
        return self.folder.startswith("tools/")

    @property
    def is_withheld(self) -> bool:
        return self.text is None and self.content is None

    @property
    def is_small_json(self) -> bool:
        return self.text is not None and len(self.text) < _SMALL_BYTES

    @property
    def is_ordinary_json(self) -> bool:
        return self.text is not None and len(self.text) <= max(self.memory_bytes * _DICTS_SHARE, _SMALL_BYTES)

    @property
    def size(self) -> int:
        return self.content.size if self.content else len(self.text or b"")

    @property
    def sql_name(self) -> str:
        return "data" if self.is_chosen else self.name

    def fields(self) -> dict[str, Any]:
        """Everything about the result but its rows."""
        fields: dict[str, Any] = json_text.parse(self.envelope)
        return fields

    def prepare_rows(self) -> None:
        """Parse JSON rows before the code runs."""
        if self.text is not None and self._spare_rows is None and self.given_rows is None:
            self._spare_rows = json_text.parse_to_keep(self.text)

    def rows(self) -> list[Any]:
        """The rows as the code gets them in `data` and `results`: one and the same list at every call."""
        if self.given_rows is None:
            self.given_rows = self.new_rows() if self._spare_rows is None else self._spare_rows
            self._spare_rows = None
            if self.on_rows_given:
                self.on_rows_given(self)
        return self.given_rows

    def new_rows(self) -> list[Any]:
        if self.text is not None:
            rows: list[Any] = json_text.parse(self.text)
            return rows
        self._check_size("a list of dicts", refusal.MEMORY_PER_DICT_CELL)
        return [row for _, row in self.reader().records({})]

    def prepare_frame(self) -> Iterator[None]:
        """Build the DataFrame that `frame` will return. The caller may give up after any step."""
        self._check_size("a DataFrame", refusal.MEMORY_PER_FRAME_CELL)
        columns = {}
        for name, column in self.reader().frame_columns():
            columns[name] = column
            yield
        import pandas  # type: ignore[import-untyped,unused-ignore]

        self._spare_frame = pandas.DataFrame(columns, index=pandas.RangeIndex(self.reader().row_count()))

    def frame(self) -> Any:
        """A DataFrame that is the caller's own."""
        refusal.require("a DataFrame of the rows", "pandas")
        if self._spare_frame is None:
            for _ in self.prepare_frame():
                pass
            self.release()
        frame, self._spare_frame = self._spare_frame, None
        self.was_given_as_frame = True
        return frame

    def release(self) -> None:
        """Free what was needed only to build a frame."""
        if self._reader is not None:
            self._reader.release()

    def drop_spare_frame(self) -> None:
        self._spare_frame = None

    def drop_spare_rows(self) -> None:
        self._spare_rows = None

    def known_columns(self) -> list[str]:
        """For a hint, which is not worth reading all the rows for: those of JSON's first batch, or none."""
        if self.text is None:
            return self._reader.column_names() if self._reader else []
        if self._first_columns is None:
            rows = next(json_text.batches(self.text))
            self._first_columns = list({name: None for row in rows if isinstance(row, dict) for name in row})
        return self._first_columns

    def cells(self) -> int:
        return self.reader().row_count() * len(self.reader().column_names())

    def reader(self) -> JsonReader | ArrowReader:
        if self._reader is None:
            self._reader = self._open()
        return self._reader

    def _open(self) -> JsonReader | ArrowReader:
        if self.text is not None:
            from .json_reader import JsonReader

            return JsonReader(self.text, self.types)
        if self.content is None:
            raise self.withheld_error()
        refusal.require("a Parquet or Arrow result", "pyarrow")
        from .arrow_reader import ArrowReader

        return ArrowReader(self.content, self.file_name)

    def withheld_error(self) -> refusal.TableError:
        which = f"`{self.name}`" if self.name else f"`results[{int(self.folder.partition('/')[2]) - 1}]`"
        remedy = "the table's name, or the word `results`, literally in the code"
        return refusal.TableError(
            f"the rows of {which} were not loaded, since the code showed no sign of reading them; write {remedy}",
            f"A large result is loaded only for code that names it. Write {remedy}, and run it again.",
        )

    def _check_size(self, form: str, memory_per_cell: int) -> None:
        most_cells = self.memory_bytes // memory_per_cell
        if self.cells() > most_cells:
            raise refusal.too_many(self.sql_name, form, self.cells(), most_cells)
