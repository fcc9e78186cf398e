"""Excel, Word and PDF files: the same bytes at any time, and text in any script."""

import io
import time

import pytest
from jobs import needs, result, succeeded

pytestmark = needs("docx", "xlsxwriter", "openpyxl", "reportlab", "pypdf", "uharfbuzz", "manimgx_fonts")

REPORTS = """
import docx, openpyxl, pandas as pd, pypdf
from pypdf.annotations import Text
from reportlab.platypus import Paragraph, SimpleDocTemplate, Table
frame = pd.DataFrame({'ward': ['a', 'b'], 'kg': [70.5, 81]})
for engine in ('xlsxwriter', 'openpyxl'):
    frame.to_excel(f'{engine}.xlsx', engine=engine)
openpyxl.load_workbook('xlsxwriter.xlsx').save('edited.xlsx')
document = docx.Document()
document.add_comment(document.add_paragraph('Weights').runs, text='Checked')
document.save('report.docx')
SimpleDocTemplate('report.pdf').build([Paragraph('Weights, น้ำหนัก 体重'), Table(frame.values.tolist())])
writer = pypdf.PdfWriter(clone_from='report.pdf')
writer.add_annotation(0, Text(rect=(9, 9, 99, 99), text='Checked'))
writer.write('annotated.pdf')
result = [pd.read_excel('edited.xlsx').kg.sum(), docx.Document('report.docx').paragraphs[0].text]
"""
PAGE = """
from reportlab.pdfgen.canvas import Canvas
page = Canvas('page.pdf')
page.drawString(50, 700, text)
page.save()
"""


def drawn(outcome):
    """The text of the PDF's first page, and the names of the fonts that set it."""
    page = pytest.importorskip("pypdf").PdfReader(io.BytesIO(succeeded(outcome).parts["files/page.pdf"])).pages[0]
    fonts = [font.get_object()["/BaseFont"] for font in page["/Resources"]["/Font"].values()]
    return page.extract_text().strip(), " ".join(fonts)


def test_reports_have_the_same_bytes_later_and_from_a_cold_start(warm, run):
    first = warm(REPORTS, timeout_seconds=60)
    assert result(first) == [151.5, "Weights"]
    time.sleep(2)  # A zip entry's time counts in steps of two seconds.
    second = succeeded(run(REPORTS, timeout_seconds=60))
    assert sum(name.startswith("files/") for name in first.parts) == 6
    assert [name for name in first.parts if first.parts[name] != second.parts[name]] == []


def test_the_codes_own_clock_dates_and_ids_are_untouched(warm):
    code = """
import datetime, openpyxl, plotly.io._html, uuid, xlsxwriter
with xlsxwriter.Workbook('a.xlsx') as book:
    book.set_properties({'created': datetime.datetime(2024, 5, 6)})
[openpyxl.load_workbook('a.xlsx').properties.created.year, datetime.datetime.now().year > 2024, uuid.uuid4().hex]
"""
    first, second = (result(warm(code)) for _ in range(2))
    assert first[:2] == [2024, True] and first[2] != second[2]


@pytest.mark.parametrize(
    ("text", "font"),
    [
        ("Łódź, Москва 12", "DejaVuSans"),
        ("Total ยอดขาย 12", "NotoSansThai"),
        ("Total भारत 12", "NotoSansDevanagari"),
        ("Total ✅ 🚀 12", "NotoEmoji"),
        ("Total 销量 12", "NotoSansCJK"),
        ("Total 서울 12", "NotoSansCJK"),
    ],
)
def test_pdf_text_that_helvetica_lacks_is_set_in_a_font_that_has_it(warm, text, font):
    outcome = warm(PAGE, variables={"text": text})
    extracted, fonts = drawn(outcome)
    assert (extracted, font in fonts, outcome.exit["warnings"]) == (text, True, [])


def test_pdf_text_is_measured_as_it_is_shaped(warm):
    code = "from reportlab.pdfbase.pdfmetrics import stringWidth\n[stringWidth(t, 'Helvetica', 10) for t in texts]"
    conjunct, first, last = result(warm(code, variables={"texts": ["क्ष", "क", "ष"]}))
    assert 0 < conjunct < first + last


@pytest.mark.parametrize(("text", "warned"), [("བོད", "Stage a TrueType font"), ("שלום 12", "right-to-left")])
def test_pdf_text_that_cannot_be_set_properly_costs_a_warning(warm, text, warned):
    (warning,) = succeeded(warm(PAGE, variables={"text": text})).exit["warnings"]
    assert warned in warning


def test_a_pdf_that_needs_no_fallback_is_as_reportlab_writes_it(warm, tmp_path, monkeypatch):
    text = "Größe ± 5 € α"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "946684800")
    pytest.importorskip("reportlab")
    exec(PAGE, {"text": text})
    assert warm(PAGE, variables={"text": text}).parts["files/page.pdf"] == (tmp_path / "page.pdf").read_bytes()
