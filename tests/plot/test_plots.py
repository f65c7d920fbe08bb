import io
from types import SimpleNamespace

import matplotlib.pyplot as plt
import pandas as pd
import pytest
from matplotlib.figure import Figure

import abkit
from abkit import plot
from tests.support import EXAMPLE, made_up_runs

SIZES = pd.DataFrame({"reps": [2, 4], "usd": [5, 10], "chance": [0.4, 0.8], "low": 0.3, "high": 0.9, "chosen": True})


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
        power=SIZES,
    )


def new_axes():
    return Figure().subplots()


@pytest.mark.parametrize("name", plot.__all__)
def test_a_plot_draws_in_the_users_axes_alone_and_leaves_its_table_as_it_was(name, tables):
    table, ax, open_figures = getattr(tables, name), new_axes(), plt.get_fignums()
    before = table.copy()
    assert getattr(plot, name)(table, ax=ax) is ax and ax.has_data()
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


def test_bars_are_as_long_as_their_values(tables):
    ax = plot.bars(tables.bars, ax=new_axes())
    assert [bar.get_width() for bar in ax.patches] == tables.bars["cost_per_success"].tolist()


def test_a_waterfalls_steps_lead_from_one_total_to_the_other(tables):
    first, last, *steps = plot.waterfall(tables.waterfall, ax=new_axes()).patches
    assert steps[0].get_x() == pytest.approx(first.get_width())
    assert steps[-1].get_x() + steps[-1].get_width() == pytest.approx(last.get_width())


def test_a_histogram_counts_only_pairs_in_which_both_runs_succeeded():
    by_pair = abkit.compare(made_up_runs(ok=lambda task, rep, arm: task > 0 or arm == "A")).by_pair
    assert sum(bar.get_height() for bar in plot.differences(by_pair, ax=new_axes()).patches) == 42
