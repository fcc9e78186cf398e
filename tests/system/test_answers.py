"""Checking a model's final text against real executions, rows and questions."""

import io
import json
import random
import uuid

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ROWS = [{"rid": "a", "kg": 70.1}, {"rid": "b", "kg": 71.3}, {"rid": "c", "kg": 73.0}]
MEAN = "result = {'mean': sum(row['kg'] for row in data) / len(data)}"


class Chat:
    def __init__(self, service):
        self.service, self.id = service, uuid.uuid4().hex
        self.path = f"/v1/conversations/{self.id}"

    def turn(self, question=None, **fields):
        return self.service.call("POST", f"{self.path}/turns", json={"question": question, **fields})["id"]

    def rows(self, rows=ROWS, call="q", **fields):
        return self.service.call("POST", f"{self.path}/results", json={"tool_call_id": call, "data": rows, **fields})

    def exec(self, code, **fields):
        return self.service.exec(code, conversation_id=self.id, **fields)

    def post(self, text, **fields):
        return self.service.http.post(f"{self.path}/answers", json={"text": text, **fields})

    def answer(self, text, **fields):
        reply = self.post(text, **fields)
        assert reply.status_code == 201, reply.text
        return reply.json()

    def statuses(self, text, **fields):
        return [number["status"] for number in self.answer(text, **fields)["numbers"]]


@pytest.fixture
def chat(service):
    return Chat(service)


def test_each_number_comes_back_with_its_place_and_its_source(chat, service):
    first = chat.turn("And last year?")
    chat.rows([{"kg": 80.0}, {"kg": 84.5}])
    earlier = chat.exec(MEAN)
    turn = chat.turn("Am I under 72.5 kg?")
    chat.rows()
    computed, typed = chat.exec(MEAN), chat.exec("print('BMI', 23.4)")
    before = service.metric('tallybox_answer_numbers_total{status="typed"}')

    text = "😀 Your mean is 71.5 (was 82.25), not 72.5. One was 70.1. BMI 23.4, so 17.5."
    answer = chat.answer(text)
    found = [
        (n["text"], n["status"], n.get("execution_id"), n.get("turn_id"), n.get("where")) for n in answer["numbers"]
    ]
    assert found == [
        ("71.5", "computed", computed["id"], turn, "result.mean"),
        ("82.25", "earlier", earlier["id"], first, "result.mean"),
        ("72.5", "question", None, turn, "question"),
        ("70.1", "source", None, turn, "t2, row 1, column kg"),
        ("23.4", "typed", typed["id"], turn, "stdout, line 1"),
        ("17.5", "unsupported", None, None, None),
    ]
    assert all(text[number["start"] : number["end"]] == number["text"] for number in answer["numbers"])
    assert (answer["supported"], answer["answer"], answer["not_searched"]) == (False, text, [])
    assert answer["numbers"][-1]["nearest"] == computed["result"]["mean"]
    assert all(part in answer["text"] for part in ("23.4", "17.5", "71.4666", "earlier turn gave 82.25"))
    assert service.metric('tallybox_answer_numbers_total{status="typed"}') == before + 1

    again = chat.answer(text)
    assert (again["numbers"], again["text"]) == (answer["numbers"], answer["text"])
    assert service.call("GET", f"{chat.path}/answers")["items"] == [again, answer]
    assert service.call("GET", f"/v1/answers/{answer['id']}") == answer
    assert chat.answer("Your mean is 71.5 kg.")["supported"] and chat.answer("No numbers.")["supported"]


def test_an_earlier_turn_is_answered_without_what_came_after_it(chat):
    first = chat.turn()
    chat.rows([{"kg": 80.0}, {"kg": 84.5}])
    chat.exec(MEAN)
    chat.turn()
    chat.rows()
    chat.exec(MEAN)
    repair = f"repair-{uuid.uuid4().hex}"
    chat.turn(kind="repair", id=repair)
    assert chat.statuses("82.25, 84.5, 71.5") == ["earlier", "earlier", "computed"]
    assert chat.statuses("82.25, 84.5, 71.5", turn_id=repair) == ["earlier", "earlier", "computed"]
    assert chat.statuses("82.25, 84.5, 71.5", turn_id=first) == ["computed", "source", "unsupported"]


def test_another_conversations_values_and_withdrawn_rows_are_no_source(chat, service):
    other = Chat(service)
    other.rows()
    other.exec(MEAN)
    chat.rows([{"kg": 84.5}])
    chat.exec("data[0]['kg'] * 2")
    assert chat.statuses("71.5, 70.1, 84.5, 169") == ["unsupported", "unsupported", "source", "computed"]
    service.http.post(f"{chat.path}/results", json={"tool_call_id": "q", "status": "error", "error": "wrong patient"})
    assert chat.statuses("84.5, 169") == ["unsupported", "unsupported"]
    assert "withdrawn" in chat.answer("169")["not_searched"][0]


def test_a_repair_message_cannot_vouch_for_the_numbers_that_it_names(chat):
    chat.rows()
    message = chat.answer("It is 75.1.")["text"]
    for kind in ({"kind": "repair"}, {}):
        chat.turn(message, **kind)
        assert chat.statuses("It is 75.1.") == ["unsupported"]


def test_output_that_the_record_cuts_is_searched_whole(chat):
    chat.rows()
    lines = "for n in range(20000):\n    print('x' * 9 if n != 9999 else data[0]['kg'] * 1234.5)"
    record = chat.exec(f"{lines}\nresult = ['x' * 40] * 5000 + [data[1]['kg'] * 3]")
    assert "86538" not in record["stdout"] and "213.8" not in json.dumps(record["result"])
    assert [number["where"] for number in chat.answer("86,538.45 and 213.9")["numbers"]] == [
        "stdout, line 10000",
        "result[5000]",
    ]


def test_what_a_failed_job_printed_counts_but_its_traceback_does_not(chat):
    chat.rows()
    assert chat.exec("print(data[0]['kg'] * 2)\nraise ValueError(data[0]['kg'] * 3)")["status"] == "failed"
    assert chat.statuses("140.2, 210.3") == ["computed", "unsupported"]


def test_among_many_rows_only_a_cited_or_named_one_is_a_source(chat):
    kilos = random.Random(1)
    rows = [{"rid": f"r{index}", "kg": kilos.randrange(500, 1000) / 10} for index in range(100_000)]
    rows[5000]["kg"] = 71.5
    chat.rows(rows)
    answer = chat.answer("One weighs 71.5 kg.")
    assert not answer["supported"] and "by chance" in answer["text"]
    assert chat.statuses("r5000 weighs 71.5 kg. There are 100,000.") == ["source", "source"]
    record = chat.exec("import tallybox\ntallybox.cite([data[5000]])")
    (number,) = chat.answer("One weighs 71.5 kg.")["numbers"]
    assert (number["status"], number["execution_id"], number["position"]) == ("source", record["id"], 5000)


def test_parquet_rows_and_a_results_other_fields_are_sources(chat, service):
    file = io.BytesIO()
    pq.write_table(
        pa.table({"id": [f"P{n}" for n in range(3000)], "kg": [50 + n / 100 for n in range(3000)]}),
        file,
        row_group_size=1000,
    )
    headers = {"Content-Type": "application/vnd.apache.parquet"}
    service.call("POST", f"{chat.path}/results?tool_call_id=p", content=file.getvalue(), headers=headers)
    chat.rows([], meta={"total": 98765}, arguments={"guess": 4321})
    numbers = chat.answer("P2150 weighs 71.5 kg, of 98,765, not 4,321.")["numbers"]
    assert [(number["status"], number.get("position")) for number in numbers] == [
        ("source", 2150),
        ("source", None),
        ("unsupported", None),
    ]


def test_rows_beyond_the_limit_are_named_as_not_searched(chat, service):
    file = io.BytesIO()
    pq.write_table(pa.table({"kg": pa.repeat(71.5, 2_000_001)}), file)
    headers = {"Content-Type": "application/vnd.apache.parquet"}
    service.call("POST", f"{chat.path}/results?tool_call_id=p&table_name=big", content=file.getvalue(), headers=headers)
    answer = chat.answer("71.5")
    assert (answer["supported"], answer["not_searched"]) == (False, ["the rows of big"])


def test_a_notebooks_constant_is_typed_in_a_later_turn_and_in_a_command(chat):
    chat.rows()
    chat.exec("guess = 75.1\ntotal = sum(row['kg'] for row in data)", notebook=True)
    chat.turn()
    notebook = chat.exec("print(guess, total)", notebook=True)["notebook"]["id"]
    chat.service.call("POST", "/v1/exec", json={"notebook_id": notebook, "command": "echo 66.6"})
    assert chat.statuses("75.1, 214.4, 66.6") == ["typed", "computed", "typed"]


def test_a_displayed_table_is_a_spot(science):
    chat = Chat(science)
    chat.rows()
    chat.exec("display(df.assign(lb=df.kg * 2.2046))")
    (number,) = chat.answer("157.2 lb")["numbers"]
    assert number["status"] == "computed" and number["where"].endswith("row 2, column lb")


def test_code_that_retypes_its_rows_is_warned_in_its_text(chat, service):
    chat.rows()
    retyping = "print((70.1 + 71.3 + 73.0) / 3)"
    for record in (chat.exec(retyping), service.exec(retyping, data=ROWS)):
        (warning,) = record["warnings"]
        assert "`data`" in warning and warning in record["text"]
        assert service.call("POST", f"/v1/executions/{record['id']}/replay")["verdict"] == "identical"
    assert chat.exec(MEAN)["warnings"] == chat.exec("print((60.1 + 61.3) / 2)")["warnings"] == []


def test_what_cannot_be_checked_is_refused_with_its_cause(chat):
    assert chat.post("1").status_code == 404
    chat.rows()
    for reply, status, cause in (
        (chat.post("1", turn_id="unknown"), 409, "unknown"),
        (chat.post("x" * 300_000), 413, "256 KiB"),
        (chat.post("1.5; " * 2001), 413, "2000 numbers"),
        (chat.post(None), 422, "`text`"),
    ):
        assert reply.status_code == status and cause in reply.json()["detail"]
    assert len(chat.answer("1.5; " * 2000)["text"]) < 10_000
    assert chat.answer("a\0b 70.1")["answer"] == "a\0b 70.1"
