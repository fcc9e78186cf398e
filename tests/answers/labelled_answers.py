"""Runs the labelled answers through a service, and counts what it flags. README.md explains the files."""

import importlib
import json
import re
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
import tomllib

MARK = re.compile(r"\{\{(.+?)\}\}|\[\[(.+?)\]\]")


def scenarios(part):
    files = sorted((Path(__file__).parent / part).glob("*.toml"))
    return [scenario for file in files for scenario in tomllib.loads(file.read_text())["scenario"]]


def rows_of(scenario):
    table = importlib.import_module(f"statsmodels.datasets.{scenario['table']}").load_pandas().data
    if not isinstance(table.index, pd.RangeIndex):
        table = table.reset_index()
    table = eval(scenario.get("select", "df"), {"df": table, "pd": pd})
    return json.loads(table.to_json(orient="records", date_format="iso", double_precision=15))


def play(service, scenario, rows):
    """Asks the question, stores the rows and runs the code."""
    path = f"/v1/conversations/{scenario['name']}"
    service.call("POST", f"{path}/turns", json={"question": scenario["question"]})
    service.call("POST", f"{path}/results", json={"tool_call_id": "query", "data": rows})
    for code in scenario["code"]:
        record = service.exec(code, conversation_id=scenario["name"])
        assert record["status"] == "succeeded", (scenario["name"], record["text"])


def without_marks(marked):
    """The text, and for each mark its span and whether the number is wrong."""
    text, labels, at = "", [], 0
    for mark in MARK.finditer(marked):
        text += marked[at : mark.start()]
        labels.append((len(text), len(text) + len(mark[1] or mark[2]), bool(mark[2])))
        text, at = text + (mark[1] or mark[2]), mark.end()
    return text + marked[at:], labels


@dataclass
class Score:
    answers: int = 0
    right: int = 0
    wrong: int = 0
    missed: list = field(default_factory=list)
    false_alarms: list = field(default_factory=list)

    def add(self, service, scenario):
        for marked in scenario["answers"]:
            text, labels = without_marks(marked)
            numbers = service.call("POST", f"/v1/conversations/{scenario['name']}/answers", json={"text": text})[
                "numbers"
            ]
            flagged = [number for number in numbers if number["status"] in ("typed", "unsupported")]
            wrong = [(start, end) for start, end, is_wrong in labels if is_wrong]
            self.answers += 1
            self.right += len(labels) - len(wrong)
            self.wrong += len(wrong)
            for start, end in wrong:
                if not overlapping(flagged, start, end):
                    self.missed.append((scenario["name"], quoted(text, start, end), overlapping(numbers, start, end)))
                flagged = [number for number in flagged if number not in overlapping(flagged, start, end)]
            # A flag on a date or a name counts too, though it is not among the right numbers.
            self.false_alarms += [
                (scenario["name"], quoted(text, each["start"], each["end"]), each) for each in flagged
            ]

    def __str__(self):
        caught, alarms = self.wrong - len(self.missed), len(self.false_alarms)
        return (
            f"{self.answers} answers: {caught} of {self.wrong} wrong numbers flagged ({caught / self.wrong:.1%}), "
            f"{alarms} false alarms for {self.right} right numbers ({alarms / self.right:.1%})"
        )


def overlapping(numbers, start, end):
    return [number for number in numbers if number["start"] < end and start < number["end"]]


def quoted(text, start, end):
    return f"{text[max(0, start - 30) : start]}«{text[start:end]}»{text[end : end + 30]}"
