"""Plots that come back as PNG figures."""

import io
import struct

import pytest
from jobs import FRAMES, PLOTS, figures, needs, result, succeeded

pytestmark = needs("matplotlib")


def size(png):
    assert png.startswith(b"\x89PNG\r\n\x1a\n")
    return struct.unpack(">II", png[16:24])


def quiet(outcome):
    assert (succeeded(outcome).parts["stderr"], outcome.exit["warnings"]) == (b"", [])
    return outcome


def test_a_figure_has_the_pixels_that_savefig_gives(run):
    image = pytest.importorskip("PIL.Image")
    outcome = quiet(run(PLOTS + "plt.plot([3, 1, 2]); plt.savefig('saved.png')"))
    captured, saved = (image.open(io.BytesIO(png)) for png in (*figures(outcome), outcome.parts["files/saved.png"]))
    assert captured.tobytes() == saved.tobytes()


@pytest.mark.parametrize(
    ("code", "count"),
    [
        ("plt.plot([1]); plt.show(); plt.show(); plt.figure(); plt.subplots(); plt.show()", 1),
        ("plt.figure(); plt.plot([1]); plt.figure(); plt.plot([1])", 2),
        ("fig, ax = plt.subplots(layout='constrained'); ax.plot([1]); fig.show(); display(fig); plt.show(); fig", 1),
        ("_, a = plt.subplots(); _, b = plt.subplots(); a.plot([1]); plt.show(); b.plot([2]); plt.show()", 2),
        ("plt.plot([1]); plt.savefig('a.png'); plt.close()", 0),
        ("import matplotlib; matplotlib.use('TkAgg'); plt.plot([1]); plt.show(block=True)", 1),
        ("from matplotlib.figure import Figure\nfig = Figure(); fig.subplots().plot([1]); fig", 1),
        ("plt.hist([1, 2])", 1),
        ("plt.boxplot([1, 2])", 1),
        ("plt.pie([1, 2], autopct='%d')", 1),
        ("plt.plot([1]); plt.xticks(rotation=45)", 1),
        ("plt.imshow([[1]]); plt.colorbar()", 1),
        ("_, axes = plt.subplots(2); axes[0].plot([1]); axes", 1),
    ],
)
def test_each_figure_is_captured_once_and_leaves_no_result(warm, code, count):
    outcome = quiet(warm(PLOTS + code))
    assert len(figures(outcome)) == count
    assert "result.json" not in outcome.parts


def test_plotting_after_show_starts_a_new_figure(warm):
    first, second, third = figures(warm(PLOTS + "for y in (1, 5, 1): plt.plot([0, y]); plt.show()"))
    assert first == third != second


def test_saving_after_show_saves_what_was_shown(warm):
    code = "plt.plot([1, 3]); plt.savefig('a.png'); plt.show(); plt.tight_layout(); plt.gcf().savefig('b.png')"
    outcome = quiet(warm(PLOTS + code))
    assert outcome.parts["files/a.png"] == outcome.parts["files/b.png"]
    assert len(figures(outcome)) == 1


def test_a_figure_in_the_result_is_named_there(warm):
    outcome = quiet(warm(PLOTS + "fig, ax = plt.subplots(); ax.plot([1]); {'n': 1, 'plot': fig}"))
    assert (result(outcome), len(figures(outcome))) == ({"n": 1, "plot": {"figure": "figure-1.png"}}, 1)


def test_labels_that_stick_out_are_not_cut_off(warm):
    code = """
plt.plot([1], label='a'); plt.legend(); plt.show()
plt.plot([1], label='a'); plt.legend(loc='upper left', bbox_to_anchor=(1.3, 1)); plt.show()
plt.bar(['a long label ' * 3], [1]); plt.xticks(rotation=90); plt.show()
"""
    plain, wide, tall = map(size, figures(warm(PLOTS + code)))
    assert plain == (640, 480) and wide[0] > 640 and tall[1] > 480


def test_figures_survive_a_failure_and_the_limit_is_reported(warm):
    outcome = warm(PLOTS + "for n in range(3): plt.figure(); plt.plot([n])\n1 / 0", limits={"figures": 2})
    assert (outcome.exit["type"], len(figures(outcome))) == ("ZeroDivisionError", 2)
    assert outcome.exit["left_out"] == [{"part": "figures", "kept": 2, "total": 3, "unit": "items"}]


def test_a_figure_that_cannot_be_drawn_does_not_cost_the_result(warm):
    outcome = warm(PLOTS + r"plt.title(r'$\nonsense$'); result = 1")
    assert (result(outcome), figures(outcome)) == (1, [])
    assert "could not be drawn" in outcome.exit["warnings"][0]


@needs("noto_cjk_sans_jp_regular", "seaborn")
def test_cjk_labels_have_glyphs_whatever_font_or_theme_is_set(warm):
    code = """
import seaborn
for title in ('销量 ひらがな 한글', '温度 カタカナ 서울'):
    seaborn.set_theme(); plt.rcParams['font.sans-serif'] = ['SimHei']
    plt.title(title, weight='bold'); plt.xlabel('面積 ($m^2$)'); plt.savefig('a.pdf'); plt.show()
"""
    first, second = figures(quiet(warm(PLOTS + code)))
    assert first != second


@needs("manimgx_fonts")
def test_thai_devanagari_and_emoji_have_glyphs_and_leave_other_figures_as_they_are(warm):
    code = """
for title in ('ยอดขาย', 'กำไรสุ', 'बिक्री', 'मुनाफ़ा', '🚀', '📈'):
    plt.title(title, weight='bold'); plt.xlabel(title + ' ($m^2$)'); plt.savefig('a.pdf'); plt.show()
"""
    plain = "plt.plot([-1, 2]); plt.title('Größe ± 5 °C, 東京')"
    *scripts, last = figures(quiet(warm(PLOTS + code + plain, timeout_seconds=60)))
    assert len(set(scripts)) == 6
    assert [last] == figures(warm(PLOTS + plain))


def test_names_that_libraries_only_renamed_mean_what_their_successors_do(warm):
    code = """
import numpy as np
plt.style.use('seaborn-whitegrid')
plt.boxplot([[1, 2]], labels=['old'])
[plt.gca().get_xticklabels()[0].get_text(), plt.rcParams['axes.grid'], plt.cm.get_cmap('gray', 3).N, np.trapz([1, 2])]
"""
    assert result(quiet(warm(PLOTS + code))) == ["old", True, 3, 1.5]


@needs("seaborn")
def test_a_seaborn_grid_is_a_figure(warm):
    outcome = warm(FRAMES + "import seaborn\nseaborn.relplot(pd.DataFrame({'a': [1, 2]}), x='a', y='a')")
    assert len(figures(succeeded(outcome))) == 1
    assert "result.json" not in outcome.parts


@needs("plotnine")
@pytest.mark.parametrize("ending", ["p", "p.show(); p", "print(p)", "display(p)", "p.draw()", "p.draw(show=True)"])
def test_a_plotnine_plot_is_one_figure(warm, ending):
    plot = "from plotnine import *\np = ggplot(pd.DataFrame({'a': [1, 2]}), aes('a', 'a')) + geom_point()\n"
    outcome = quiet(warm(FRAMES + plot + ending))
    assert len(figures(outcome)) == 1
    assert "result.json" not in outcome.parts


@pytest.mark.parametrize("change", ["pass", "plt.title('Later')", "plt.xticks(rotation=20)", "plt.ylim(0, 9)"])
def test_saving_a_figure_does_not_change_how_it_is_captured(warm, change):
    code = (
        f"for save in (True, False):\n    plt.plot([1, 3])\n    if save: plt.savefig('a.png')\n    {change}; plt.show()"
    )
    saved, unsaved = figures(warm(PLOTS + code))
    assert saved == unsaved


def test_the_images_font_cache_is_used_in_place_of_a_new_one(run, tmp_path):
    make = """
from matplotlib import font_manager as fonts
fonts.fontManager.ttflist.append(fonts.FontEntry(fname='marker.ttf', name='Marker'))
fonts.json_dump(fonts.fontManager, f'fontlist-v{fonts.FontManager.__version__}.json')
"""
    for name, content in succeeded(run(make)).parts.items():
        if name.startswith("files/"):
            (tmp_path / name.removeprefix("files/")).write_bytes(content)
    read = "from matplotlib.font_manager import fontManager\n'Marker' in fontManager.get_font_names()"
    assert result(run(read, env={"TALLYBOX_FONT_CACHE": str(tmp_path)})) is True


@pytest.mark.parametrize(
    "label",
    [
        "plt.text(2023, 2, 'peak')",
        "plt.text(2023, 5000, 'peak')",
        "plt.text(-60, 1, 'peak')",
        "plt.text(1.9e9, 1, 'peak')",
        "plt.text(0, 1e15, 'peak', bbox={'color': 'red'})",
        "plt.annotate('peak', (1, 2), (2023, 900), arrowprops={})",
        "plt.figtext(900, 900, 'peak')",
        "plt.title('peak', y=900)",
        "plt.legend(['peak'], bbox_to_anchor=(900, 900))",
        "plt.text(2023, 900, 'peak'); plt.savefig('a.png', dpi=200, bbox_inches='tight')",
    ],
)
def test_a_label_far_outside_is_left_out_with_a_warning(warm, label):
    outcome = succeeded(warm(PLOTS + f"plt.bar(['2022', '2023'], [1, 2]); {label}; plt.show()"))
    (figure,) = figures(outcome)
    assert max(size(figure)) < 1500
    assert ["far outside" in warning for warning in outcome.exit["warnings"]] == [True]


def titled(warm, *titles):
    return figures(
        quiet(warm(PLOTS + "for title in titles: plt.title(title); plt.show()", variables={"titles": titles}))
    )


@pytest.mark.parametrize(
    "title",
    [
        "From $10 to $50",
        "$10-$50",
        "$1.5M–$2M for plan_a_b",
        "Cost ($) and price ($)",
        "cost_usd ($/kg) vs price_usd ($/lb)",
        "10$ - 50$",
        "US$/CA$",
        "Sales in $ and costs in $",
        "$5 fee (up 3%), in US$",
        "$AAPL, $MSFT",
        "$$",
        "$ spent, $ saved",
        "Sales $ / Cost $",
        "Sales$/Cost$",
        "Sales $ - Cost $",
        "Q1 $ / Q2 $",
        "$ in, $ out",
        "$ spent | $ saved",
        "$ spent (2031) $ saved",
        "net_sales $, net_cost $",
        "$0, $5, $10, $20",
    ],
)
def test_dollar_signs_that_mean_money_are_set_as_typed(warm, title):
    typed, escaped = titled(warm, title, title.replace("$", r"\$"))
    assert typed == escaped


@pytest.mark.parametrize(
    "title",
    ["$x$", "$2x$", "$R^2$ = 0.9", "CO$_2$ and N$_2$", r"$\pm$5", "$p = $0.03", "$ y = ax + b $", "$f(x)$ vs $g(x)$"]
    + ["$1$ to $5$", "$n$ of $10$", "$p < 0.05$", "$[0, 1)$", "$(a)(b)$", "$(x + 1)(x - 1)$"]
    + ["$ x $", "$ ax + b $", "$ sin(x) $", "$ log x $", "$ dx/dt $", "$ age < 30 $", "$ x_max $", "$x$, $y$", "$BMI$"],
)
def test_a_formula_stays_a_formula(warm, title):
    code = PLOTS + "plt.title(title)._preprocess_math(title)"
    assert result(warm(code, variables={"title": title})) == [title, True]


def test_money_and_a_formula_can_share_a_label(warm):
    typed, escaped = titled(warm, "$5 to $9 per $m^2$", r"\$5 to \$9 per $m^2$")
    assert typed == escaped
