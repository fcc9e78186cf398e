"""A checked answer, and its numbers marked up for a web page."""

import html
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from ._models import Json, from_json

Status = Literal["computed", "source", "question", "earlier", "typed", "unsupported"]
_MEANINGS = {
    "computed": "Computed",
    "source": "From the data",
    "question": "From the question",
    "earlier": "From an earlier turn",
    "typed": "Typed into the code, not computed",
    "unsupported": "No source",
}


@dataclass(frozen=True)
class AnswerNumber:
    """One number of an answer, which is `answer[start:end]`. `where` is its spot within its source."""

    text: str
    start: int
    end: int
    status: Status
    execution_id: str | None = None
    tool_call_id: str | None = None
    turn_id: str | None = None
    where: str | None = None
    # Its row's place in the query result, from 0.
    position: int | None = None
    # For a flagged number: the computed value that it most resembles.
    nearest: float | None = None
    nearest_execution_id: str | None = None
    nearest_where: str | None = None

    @property
    def flagged(self) -> bool:
        return self.status in ("typed", "unsupported")

    @property
    def explanation(self) -> str:
        """Its source in a few words, for a person."""
        meaning = _MEANINGS.get(self.status, self.status)
        if self.flagged:
            return meaning if self.nearest is None else f"{meaning}. The nearest computed value is {self.nearest:.10g}"
        return f"{meaning}: {self.where}" if self.where and self.status != "question" else meaning


@dataclass(frozen=True)
class Answer:
    """`answer` is the model's text, unchanged. `text` is the message that tells the model what to correct."""

    id: str
    supported: bool
    numbers: list[AnswerNumber]
    text: str
    answer: str
    turn_id: str
    not_searched: list[str]

    @classmethod
    def from_reply(cls, reply: Json) -> "Answer":
        return from_json(cls, reply, numbers=[from_json(AnswerNumber, number) for number in reply["numbers"]])

    @property
    def flagged(self) -> list[AnswerNumber]:
        return [number for number in self.numbers if number.flagged]

    def mark_up(self, number: Callable[[AnswerNumber], str], between: Callable[[str], str] = str) -> str:
        """The answer, with each number and each stretch between two replaced by what these functions return."""
        pieces, at = [], 0
        for each in self.numbers:
            pieces += [between(self.answer[at : each.start]), number(each)]
            at = each.end
        return "".join([*pieces, between(self.answer[at:])])

    def html(self, link: Callable[[AnswerNumber], str | None] | None = None) -> str:
        """The answer as escaped HTML, with each number in a `<mark class="tallybox-STATUS" title="…">`.

        `link` may give a number's address, such as that of its execution in the console.
        """

        def marked(number: AnswerNumber) -> str:
            shown = html.escape(number.text)
            if address := link and link(number):
                shown = f'<a href="{html.escape(address)}">{shown}</a>'
            status, title = html.escape(number.status), html.escape(number.explanation)
            return f'<mark class="tallybox-{status}" title="{title}">{shown}</mark>'

        return self.mark_up(marked, html.escape)
