"""Pillow images and a notebook's `Image` come back as figures."""

import io

import pytest
from jobs import figures, needs, result, succeeded

pytestmark = needs("PIL")
TEAL = "import PIL.Image\npicture = PIL.Image.new('RGB', (40, 30), 'teal')\n"
SAVED = TEAL + "picture.save('a.png'); picture.save('a.bmp')\n"


def only_figure(outcome):
    from PIL import Image

    (figure,) = figures(succeeded(outcome))
    assert (outcome.parts["stdout"], outcome.exit["warnings"]) == (b"", [])
    return Image.open(io.BytesIO(figure), formats=["png"])


@pytest.mark.parametrize(
    "code",
    [
        "picture",
        "[picture]",
        "picture.show()",
        "display(picture); picture.show(); picture",
        "picture.convert('CMYK')",
        "PIL.Image.open('a.bmp')",
        "from IPython.display import Image\nImage('a.png')",
        "from IPython.display import Image, display\ndisplay(Image(filename='a.bmp', width=9))",
        "from IPython.display import *\nImage(data=open('a.png', 'rb').read())",
        "from IPython import display\ndisplay.display(display.Image('a.png'))",
        "import os, IPython.display as d\nd.Image(os.path.abspath('a.png'))",
        "import IPython\nIPython.display.Image('a.png')",
        "def show():\n    from IPython.core.display import Image\n    display(Image('a.png'))\nshow()",
        "try: from IPython.display import Image\nexcept ImportError: Image = str\nImage('a.png')",
        "import base64, IPython.display as d\nd.Image(base64.b64encode(open('a.png', 'rb').read()).decode())",
    ],
)
def test_an_image_is_one_figure_and_no_result(run, code):
    outcome = run(SAVED + code)
    figure = only_figure(outcome)
    assert (figure.size, figure.getpixel((0, 0)), "result.json" in outcome.parts) == ((40, 30), (0, 128, 128), False)


@needs("matplotlib")
def test_an_image_in_the_result_is_named_there_alike_in_a_warm_and_a_cold_sandbox(run, warm):
    cold, rehearsed = (start(TEAL + "result = {'map': picture}") for start in (run, warm))
    assert (result(cold), cold.parts) == ({"map": {"figure": "figure-1.png"}}, rehearsed.parts)


def test_an_image_of_numbers_keeps_its_range_and_a_huge_one_is_scaled_down(run):
    figure = only_figure(run(TEAL + "wide = PIL.Image.new('F', (2, 1), 500); wide.putpixel((1, 0), 900); wide"))
    assert figure.tobytes() == b"\x00\xff"
    assert only_figure(run(TEAL + "picture.resize((8000, 30))")).size == (4000, 15)


def test_images_count_against_the_limit_on_figures(run):
    outcome = run(TEAL + "for side in (1, 2, 3): picture.resize((side, side)).show()", limits={"figures": 2})
    assert outcome.exit["left_out"] == [{"part": "figures", "kept": 2, "total": 3, "unit": "items"}]


def test_an_image_that_cannot_be_shown_says_why(run):
    start = "from IPython.display import Image\n"
    assert run(start + "Image('none.png')").exit["kind"] == "file_not_found"
    assert "on the web" in succeeded(run(start + "Image(url='https://example.invalid/a.png')")).exit["warnings"][0]


def test_libraries_do_not_take_the_job_for_a_notebook(run):
    assert result(run("import sys\nfrom IPython.display import Image\n'IPython' in sys.modules")) is False
