"""Files and workbooks as query results."""

import pytest
from fault_proxy import LOSE_REPLY
from tallybox_client import QueryResult, errors

pd, pa, openpyxl = (pytest.importorskip(name) for name in ("pandas", "pyarrow", "openpyxl"))

ROWS = [{"site": "north", "kg": 70}, {"site": "south", "kg": 81}]


def write_stream(frame, path):
    table = pa.table(frame)
    with pa.ipc.new_stream(str(path), table.schema) as writer:
        writer.write(table)


WRITERS = {
    "rows.CSV": lambda frame, path: frame.to_csv(path, index=False),
    "rows.tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "rows.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "rows.xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "rows.parquet": pd.DataFrame.to_parquet,
    "rows.feather": pd.DataFrame.to_feather,
    "rows.arrow": write_stream,
}


@pytest.fixture
def service(science):
    return science


@pytest.fixture
def workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.title = "Empty"
    for name, rows in {"Hidden": [["x"], [0]], "2": [["kg"], [70]], "R&D": [["site"], ["north"]]}.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book["Hidden"].sheet_state = "hidden"
    book.save(tmp_path / "book.xlsx")
    return tmp_path / "book.xlsx"


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_is_sent_as_it_is_also_on_a_retry(chat, proxy, tmp_path, name):
    WRITERS[name](pd.DataFrame(ROWS), tmp_path / name)
    proxy.inject(LOSE_REPLY, "ok", times=1)
    assert chat.add_result(str(tmp_path / name), table_name="weights").table_name == "weights"
    assert [request.body for request in proxy.requests("ok")] == [(tmp_path / name).read_bytes()] * 2
    assert chat.exec("data").result == ROWS


def test_a_query_can_return_a_path_with_how_to_read_it(chat, tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("zip;kg\nunit;kg\n420;1.234\n421;-999\n")
    options = {"decimal": "comma", "skip_rows": [2], "null_values": [-999], "header_row": 1}
    chat.query(lambda: QueryResult(path, partial=True, types={"zip": "text"}, options=options))()
    execution = chat.exec("data")
    assert execution.result == [{"zip": "420", "kg": 1234}, {"zip": "421", "kg": None}]
    assert execution.sources["incomplete"]


@pytest.mark.parametrize(
    ("name", "options", "error", "cause"),
    [
        ("missing.csv", None, FileNotFoundError, "missing.csv"),
        ("rows.txt", None, errors.EncodingError, "must end in .csv"),
        ("rows.parquet", None, errors.NotRecorded, "Parquet"),
        ("rows.csv", {"turn_id": "other"}, errors.EncodingError, "not an option"),
        ("rows.csv", {"colour": "red"}, errors.NotRecorded, "colour"),
    ],
)
def test_a_file_that_cannot_be_read_is_a_failed_query(chat, tmp_path, name, options, error, cause):
    chat.add_result(ROWS)
    if name.startswith("rows"):
        (tmp_path / name).write_text("n\n1\n")
    with pytest.raises(error, match=cause):
        chat.add_result(tmp_path / name, options=options)
    with pytest.raises(errors.SourceFailed):
        chat.exec("data")


def test_other_text_is_not_taken_for_a_path(chat):
    with pytest.raises(errors.EncodingError, match="not str"):
        chat.query(lambda: __file__)()


def test_each_visible_sheet_with_cells_becomes_a_result(chat, workbook):
    stored = chat.add_workbook(workbook)
    assert {sheet: result.table_name for sheet, result in stored.items()} == {"2": "t1", "R&D": "t2"}
    assert chat.exec("[result['data'] for result in results]").result == [[{"kg": 70}], [{"site": "north"}]]


def test_sheets_can_be_chosen_and_named(chat, workbook):
    stored = chat.add_workbook(workbook, sheets={"Hidden": "secret", "2": "weights"})
    assert [result.table_name for result in stored.values()] == ["secret", "weights"]
    assert chat.exec("import tallybox\nint(tallybox.frame('secret').x[0] + df.kg[0])").result == 70


def test_no_code_runs_on_part_of_a_workbook(chat, observer, workbook):
    with pytest.raises(errors.NotRecorded, match="Missing"):
        chat.add_workbook(workbook, sheets=["2", "Missing", "R&D"])
    with pytest.raises(errors.SourcePending):
        observer.exec("data")
    with pytest.raises(errors.SourceFailed):
        chat.exec("data")


def test_a_file_that_is_no_workbook_is_a_failed_query(chat, observer, workbook):
    chat.add_result(ROWS)
    workbook.write_text("n\n1\n")
    with pytest.raises(errors.EncodingError, match="not an xlsx workbook"):
        chat.add_workbook(workbook)
    with pytest.raises(errors.SourceFailed):
        observer.exec("data")
