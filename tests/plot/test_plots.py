import io
from itertools import combinations, pairwise
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

import abkit
from abkit import plot
from abkit.plot.canvas import BASELINE, TREATMENT
from tests.support import EXAMPLE, made_up_runs, runs_with_a_scope

SIZES = pd.DataFrame(
    {"tasks": [24, 48], "reps": 1, "usd": [5, 10], "chance": [0.4, 0.8], "low": 0.3, "high": 0.9, "chosen": True}
)


@pytest.fixture(scope="module")
def tables():
    results = abkit.Results(EXAMPLE)
    found = results.compare()
    return SimpleNamespace(
        forest=found.by_task,
        bars=found.by_arm,
        distributions=found.runs,
        differences=found.by_pair,
        waterfall=found.cost_split,
        by_turn=results.requests.query("task == 'stuck-sync' and rep == 1"),
        by_step=found.runs.assign(conversation="one", step=found.runs["task"].rank(method="dense")),
        power=SIZES,
        shares=pd.DataFrame({"part": ["bash", "prose"], "usd": [3, 1], "share": [0.75, 0.25]}),
    )


def new_axes():
    return Figure().subplots()


@pytest.mark.parametrize("name", plot.__all__)
def test_a_plot_draws_in_the_users_axes_alone_and_leaves_its_table_as_it_was(name, tables):
    table, ax, open_figures = getattr(tables, name), new_axes(), plt.get_fignums()
    before = table.copy()
    assert getattr(plot, name)(table, ax=ax) is ax and ax.has_data() and ax.spines["top"].get_visible()
    assert plt.get_fignums() == open_figures and table.equals(before)


@pytest.mark.parametrize("name", plot.__all__)
def test_a_plot_of_the_wrong_table_names_the_right_one(name):
    with pytest.raises(abkit.AbkitError, match=r"no column named .* such as"):
        getattr(plot, name)(pd.DataFrame({"x": [1]}))


@pytest.mark.parametrize("name", plot.__all__)
def test_a_plot_of_no_rows_says_so(name, tables):
    ax = getattr(plot, name)(getattr(tables, name)[:0], ax=new_axes())
    assert len(ax.texts) == 1 and not ax.has_data()


def test_a_forest_has_its_tables_rows_in_order_and_can_be_restyled_and_saved(tables):
    table = tables.forest.sort_values("share")
    ax = plot.forest(table)
    assert [label.get_text() for label in ax.get_yticklabels()] == table["task"].tolist()
    assert list(ax.lines[0].get_xdata()) == table["estimate"].tolist()
    ax.set_title("My own title")
    ax.figure.savefig(svg := io.StringIO(), format="svg")
    plt.close(ax.figure)
    assert "My own title" in svg.getvalue()


def test_a_size_is_labelled_with_its_tasks_and_repetitions():
    assert [text.get_text() for text in plot.power(SIZES, ax=new_axes()).texts] == ["24×1", "48×1"]


@pytest.mark.parametrize("name", plot.__all__)
def test_a_plot_takes_its_width_and_colours_from_the_users_style(name, tables):
    with plt.style.context({"axes.prop_cycle": plt.cycler(color=["#112233", "#445566"]), "figure.figsize": (9, 5)}):
        figure = getattr(plot, name)(getattr(tables, name)).figure
    figure.savefig(svg := io.StringIO(), format="svg")
    plt.close(figure)
    assert figure.get_figwidth() == 9 and ("#112233" in svg.getvalue() or "#445566" in svg.getvalue())
    assert BASELINE not in svg.getvalue() and TREATMENT not in svg.getvalue()


def test_bars_are_as_long_as_their_values(tables):
    ax = plot.bars(tables.bars, ax=new_axes())
    assert [bar.get_width() for bar in ax.patches] == tables.bars["cost_per_success"].tolist()


def test_a_waterfalls_steps_lead_from_one_total_to_the_other(tables):
    first, *steps, last = plot.waterfall(tables.waterfall, ax=new_axes()).patches
    assert steps[0].get_x() == pytest.approx(first.get_width())
    assert steps[-1].get_x() + steps[-1].get_width() == pytest.approx(last.get_width())


def test_a_histogram_counts_only_pairs_in_which_both_runs_succeeded():
    by_pair = abkit.compare(made_up_runs(ok=lambda task, rep, arm: task > 0 or arm == "A")).by_pair
    assert sum(bar.get_height() for bar in plot.differences(by_pair, ax=new_axes()).patches) == 42


def words(table):
    ax = plot.forest(table, ax=new_axes())
    return [text.get_text() for text in [*ax.get_yticklabels(), *ax.texts]]


@pytest.mark.slow
def test_a_forest_says_the_same_after_ordinary_edits_of_its_table(tables, tmp_path):
    runs_with_a_scope(arms="ABC").to_csv(tmp_path / "runs.csv", index=False)
    ranking = abkit.Results(tmp_path / "runs.csv").ranking()
    for table in (ranking, tables.forest):
        assert words(pd.read_csv(io.StringIO(table.to_csv(index=False)))) == words(table)
        assert words(table.set_index(table.columns[0])) == words(table)
    for column in ranking.columns.difference(["treatment", "verdict", "estimate", "low", "high"]):
        assert "B: restrict" in words(ranking.drop(columns=column))
    assert "passed" not in "".join(words(tables.forest.drop(columns="baseline_runs")))


def test_a_treatment_keeps_its_colour_when_it_is_drawn_alone(tables):
    ax = plot.by_turn(tables.by_turn.query("cond == 'trim'"), ax=new_axes())
    assert ax.lines[0].get_color() == TREATMENT


def test_a_conversation_is_drawn_by_the_order_of_its_steps_with_its_compactions_marked():
    rows = [("a", 10, 100, 0), ("a", 30, 50, 1), ("b", 1, 300, 0), ("b", 2, 450, 0), ("alone", 1, 9000, 0)]
    table = pd.DataFrame(rows, columns=["conversation", "step", "context", "compactions"]).assign(rep=1, cond="A")
    ax = plot.by_step(table, ax=new_axes())
    assert ax.lines[-1].get_xydata().tolist() == [[1, 200], [2, 250]]
    assert ax.collections[0].get_offsets().tolist() == [[2, 50]]


def test_a_column_of_text_is_refused(tables):
    with pytest.raises(abkit.AbkitError, match="'task' does not hold numbers"):
        plot.distributions(tables.distributions, "task")


def drawn_texts(ax):
    ax.figure.draw_without_rendering()
    texts = [*ax.get_yticklabels(), *ax.get_xticklabels(), *ax.texts, ax.xaxis.label]
    return [text for text in texts if text.get_visible() and text.get_text()]


@pytest.fixture(scope="module")
def many_tasks():
    runs = made_up_runs(np.linspace(0.4, 1.5, 17), tasks=17, noise=0.2)
    return abkit.compare(runs.assign(task="a_task_with_a_name_" + runs["task"])).by_task


@pytest.mark.parametrize("size", [None, (8, 4), (6, 12)])
@pytest.mark.parametrize("is_users", [True, False])
def test_a_forest_can_be_read_in_any_axes_and_after_a_resize(many_tasks, is_users, size):
    ax = plot.forest(many_tasks, ax=new_axes() if is_users else None)
    plt.close("all")
    if size:
        ax.figure.set_size_inches(size)
    texts = drawn_texts(ax)
    boxes = [text.get_window_extent().padded(-1) for text in texts]
    assert len(texts) > 2 * 17 and min(text.get_fontsize() for text in texts) >= 7
    assert all(ax.figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))


@pytest.mark.slow
def test_a_forest_of_a_hundred_tasks_gives_each_one_line_that_can_be_read():
    ax = plot.forest(abkit.compare(made_up_runs(tasks=100, reps=1, noise=0.3)).by_task)
    plt.close("all")
    texts = drawn_texts(ax)
    names = [name.get_window_extent().padded(-1) for name in ax.get_yticklabels()]
    assert len(names) == 100 and not any(one.overlaps(other) for one, other in pairwise(names))
    assert ax.figure.get_figheight() < 20 and min(text.get_fontsize() for text in texts) >= 9
    assert not any("one run" in text.get_text() for text in texts)


@pytest.mark.filterwarnings("error")
def test_a_forest_with_no_room_for_notes_still_says_that_it_has_no_verdict(many_tasks):
    ax = plot.forest(many_tasks.assign(caveats="no verdict: unfinished"), ax=new_axes())
    ax.figure.tight_layout()
    assert sum("no verdict: unfinished" in text.get_text() for text in drawn_texts(ax)) == 17


@pytest.mark.slow
def test_a_dark_style_gets_light_text_and_leaves_the_page_alone():
    results = abkit.Results(EXAMPLE)
    page = abkit.Report(EXAMPLE).tasks().body
    with plt.style.context("dark_background"):
        texts = drawn_texts(plot.forest(results.ranking(), ax=new_axes()))
        assert min(np.mean(to_rgb(text.get_color())) for text in texts) > 0.5
        assert abkit.Report(EXAMPLE).tasks().body == page


def test_any_measure_has_a_table_for_the_forest():
    runs = made_up_runs(0.5).assign(turns=lambda runs: runs["rep"] * runs["cond"].map({"A": 1, "B": 3}))
    found = abkit.compare(runs)
    assert found.by_task_of("turns")["estimate"].tolist() == pytest.approx([3] * 8)
    assert plot.forest(found.by_task_of("turns"), ax=new_axes()).get_xlabel() == "Change in turns with B, against A"
    with pytest.raises(abkit.AbkitError, match="Did you mean 'turns'"):
        found.by_task_of("turn")


def test_each_figure_names_and_colours_the_comparison_that_it_draws():
    found = abkit.Results(EXAMPLE).compare(baseline="trim")
    assert plot.forest(found.overall, ax=new_axes()).get_xlabel() == "Change with concise, against trim"
    assert plot.differences(found.by_pair, ax=new_axes()).get_xlabel() == "Cost: concise minus trim"
    for draw, table in ((plot.waterfall, found.cost_split), (plot.distributions, found.runs)):
        assert draw(table, ax=new_axes()).get_yticklabels()[0].get_text().endswith("trim")
