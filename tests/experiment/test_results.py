import io
import random

import openpyxl
import pandas as pd
import pytest

import abkit
from abkit.errors import AbkitError
from abkit.experiment import results
from abkit.experiment.results import read_results, write_results
from abkit.experiment.table import tidy
from tests.support import made_up_runs

HEADER = "task,rep,cond,cost_usd,input,ok\n"
CLEAN = HEADER + "café,1,A,0.68,1200,1\ncafé,1,B,1.234,5,0\n"
FRENCH = "task;rep;cond;cost_usd;input;ok\r\ncafé;1;A;0,68;1 200;VRAI\r\ncafé;1;B;1,234;5;FAUX\r\n"


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "results.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_results(tmp_path / "results.csv")

    return read


@pytest.mark.parametrize(
    "saved",
    [
        FRENCH.encode("utf-8-sig"),
        FRENCH.replace("1 200", "1.200").replace("VRAI", "WAHR").replace("FAUX", "FALSCH").encode("cp1252"),
        "sep=;\n" + FRENCH,
        f"```csv\n{CLEAN}```\n",
        CLEAN.replace(",", "\t").encode("utf-16"),
        "Our results,,,,,\n\n" + CLEAN + ",,,,,\n\n",
        CLEAN.replace(HEADER, "Task, Rep, Cond, Cost USD, Input, OK\n"),
        CLEAN.replace("0.68,1200", '$0.68,"1,200"').replace(",1,A", ",1.0,A"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("0.68", '"0,68"').replace("1.234", '"1,234"'),
    ],
    ids=[
        "French",
        "German",
        "sep line",
        "fence",
        "Unicode text",
        "title",
        "spaced",
        "formatted",
        "spare columns",
        "quoted",
    ],
)
def test_a_spreadsheets_file_reads_like_a_clean_one(read, saved):
    assert read(saved) == read(CLEAN)
    assert read(saved)[0][0] == {"task": "café", "rep": 1, "cond": "A", "cost_usd": 0.68, "input": 1200, "ok": True}


def test_a_file_appended_twice_reads_once_with_a_warning(read):
    assert read(CLEAN + "\ufeff" + CLEAN) == (read(CLEAN)[0], ["2 repeated rows were dropped."])


def test_without_rep_runs_pair_in_order_and_only_a_whole_copy_is_a_repeat(read):
    text = "task,cond,cost_usd,ok\nt,A,1,1\nt,A,1,1\nt,B,2,1\nt,B,3,1\n"
    assert [(row["cond"], row["rep"]) for row in read(text)[0]] == [("A", 1), ("A", 2), ("B", 1), ("B", 2)]
    assert read(text + text) == (read(text)[0], ["4 repeated rows were dropped."])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "café,1,A,0.7,1200,1\n", "lines 2 and 4: two different rows"),
        (CLEAN + "x,1,A,cheap,1,1\n", "line 4: cost_usd is 'cheap'"),
        (CLEAN + "x,1,A,-1,1,1\n", "line 4: cost_usd is '-1'"),
        (CLEAN + 'x,1,A,"1,234",1,1\n', "line 4: cost_usd is '1,234'. Write it with '.'"),
        (CLEAN + "x,1,A,0,68,1,1\n", "line 4: the header has 6 cells, and this line 7"),
        (CLEAN + "x,1,A,0.6", "line 4: .*this line 4"),
        (CLEAN + "x,1,A,1,1,maybe\n", "line 4: ok is 'maybe'"),
        (CLEAN + "x,,A,1,1,1\n", "line 4: rep is empty"),
        (CLEAN + "See below,,,1.9,,\n", "line 4: cond is ''"),
        ("task,cond,cost\nx,A,1\n", "no column named cost_usd, ok"),
        ('task,cond,cost_usd,ok,note\nx,A,1,1,"slow\nx,B,1,1,\n', "line 2: .*never closed"),
        (CLEAN + "café,2,a,1,1,1\n", "lines 2 and 4: cond is spelt 'A' and 'a'"),
        ("", "empty"),
        (b"PK\x03\x04", "Office"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(read, text, message):
    with pytest.raises(AbkitError, match=f"results.csv.*{message}"):
        read(text)


def test_a_file_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(results, "SIZE_LIMIT", 20)
    with pytest.raises(AbkitError, match="larger than the limit"):
        read(CLEAN)


@pytest.mark.parametrize(
    "name", ["<script>", "$a_b_c$", "_x", "=1+1", "'=1", "-x", "007", "NA", "日本語", 'a,"b"', "#1"]
)
def test_names_are_stored_as_text(tmp_path, name):
    write_results(tmp_path / "r.csv", [{"task": name, "rep": 1, "cond": name, "cost_usd": 1.5, "ok": True}])
    (row,), _ = read_results(tmp_path / "r.csv")
    assert (row["task"], row["cond"]) == (name, name)
    header, line = (tmp_path / "r.csv").read_text().splitlines()
    assert header == "task,rep,cond,cost_usd,input,output,cache_read,cache_create,turns,tools,duration_ms,is_error,ok"
    assert line[0] not in "=+-@"


@pytest.mark.parametrize(
    "rows", [[f"t{n},A,1,1" for n in range(10)] * 2, ["t,A,0.12345,1", "t,B,2,1", "t,A,0.12345,1"]]
)
def test_without_rep_doubled_rows_are_not_new_runs(read, rows):
    runs, warnings = read("\n".join(["task,cond,cost_usd,ok", *sorted(rows)]))
    assert len(runs) == len(set(rows)) and "dropped" in warnings[0]


def test_a_table_in_windows_1251_is_read(read):
    text = "task;cond;cost_usd;ok\nэкспорт;обычный;0,68;ИСТИНА\nэкспорт;краткий;0,5;ЛОЖЬ\n"
    rows, _ = read(text.encode("cp1251"))
    assert [(row["task"], row["cond"], row["ok"]) for row in rows] == [
        ("экспорт", "обычный", True),
        ("экспорт", "краткий", False),
    ]


@pytest.fixture
def both(read):
    """Read the lines as a file and as a DataFrame, which must agree. Returns the runs and the warnings."""

    def both(*lines):
        text = "\n".join(lines)
        rows, warnings = read(text)
        runs = tidy(pd.read_csv(io.StringIO(text)))
        pd.testing.assert_frame_equal(tidy(pd.DataFrame(rows)), runs, check_like=True)
        assert runs.attrs.get("warnings", []) == warnings
        return runs, warnings

    return both


PLAIN = "task,cond,cost_usd,ok"
RUNS = [f"t{task},{arm},0.{task + 1}{rep},1" for task in range(3) for rep in range(3) for arm in "AB"]


@pytest.mark.parametrize("costs", [["0.02", "0.03", "0.04"], ["0.0211", "0.0212", "0.0213"]])
@pytest.mark.parametrize("seed", range(5))
def test_without_rep_runs_that_are_equal_by_chance_all_count(both, costs, seed):
    chance = random.Random(seed)
    lines = [f"t{task},{arm},{chance.choice(costs)},1" for task in range(10) for _ in range(10) for arm in "AB"]
    runs, warnings = both(PLAIN, *lines)
    assert (len(runs), warnings) == (200, [])
    runs, warnings = both(PLAIN, *sorted(lines * 2))
    assert (len(runs), warnings) == (200, ["200 repeated rows were dropped."])


@pytest.mark.parametrize(
    "summary",
    [
        ["Average,A,0.2,1", "Average,B,0.2,1"],
        ["TOTAL,A,1.9,9", "Mean:,A,0.2,0.83"],
        ["Grand Total,,3.8,18"],
        ["t0 Total,A,0.3,3", "Median (B),B,0.2,1"],
    ],
)
def test_totals_and_averages_are_left_out_with_a_warning(both, summary):
    runs, (warning,) = both(PLAIN, *RUNS, *summary)
    assert len(runs) == len(RUNS) and repr(summary[0].partition(",")[0]) in warning


@pytest.mark.parametrize("rep", ["", "1", "2.5"])
def test_an_average_is_left_out_whatever_its_rep(both, rep):
    lines = [f"{line},{place}" for place, line in enumerate(RUNS)]
    runs, warnings = both(f"{PLAIN},rep", *lines, f"Average,A,0.2,1,{rep}")
    assert len(runs) == len(RUNS) and len(warnings) == 1


@pytest.mark.parametrize(
    "lines",
    [
        [PLAIN, *RUNS, "sum,A,0.1,1", "sum,A,0.2,1", "sum,B,0.1,1"],
        [PLAIN, *RUNS, *["average,A,0.1,1", "average,B,0.1,1"] * 3],
        [PLAIN, *RUNS, "sum-of-squares,A,0.1,1"],
        [f"{PLAIN},rep", "t,A,1,1,1", "t,B,1,1,1", "sum,A,1,1,1", "sum,B,1,1,1"],
        [f"{PLAIN},rep,outcome", "t,A,1,1,1,completed", "t,A,1,1,2,completed", "sum,A,1,1,1,completed"],
    ],
    ids=["repeated", "equal repetitions", "longer name", "single runs", "unfinished experiment"],
)
def test_a_real_task_with_the_name_of_a_total_stays(both, lines):
    runs, warnings = both(*lines)
    assert (len(runs), warnings) == (len(lines) - 1, [])


@pytest.mark.parametrize("name", ["output", "input", "tools", "position", "is_error"])
def test_an_own_column_of_text_is_kept_under_another_name(both, name):
    runs, (warning,) = both(f"{PLAIN},{name}", "t,A,1,1,Fixed it", "t,B,1,1,42", "t,B,2,0,Gave up")
    assert runs[f"{name}_text"].tolist() == ["Fixed it", "42", "Gave up"] and runs[name].isna().all()
    assert f"{name}_text" in warning


def test_one_bad_cell_in_a_column_of_numbers_is_refused(read):
    with pytest.raises(AbkitError, match="line 4: input is '12OO'"):
        read(CLEAN + "x,1,A,1,12OO,1\n")


def test_arm_stands_for_a_missing_cond(both):
    assert both("Task,Arm,Cost USD,OK", "t,A,1,1")[0]["cond"].tolist() == ["A"]
    assert both("task,arm,cond,cost_usd,ok", "t,left,A,1,1")[0]["cond"].tolist() == ["A"]


SHEET = [["task", "cond", "cost_usd", "ok"], ["001", "A", 1.234, True], ["001", "NA", 2, 0]]


def workbook(folder, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(folder / "runs.xlsx")
    return folder / "runs.xlsx"


def test_a_workbook_reads_like_its_csv(tmp_path, read):
    path = workbook(tmp_path, Notes=[["About"]], Runs=[["Our runs"], [], *SHEET])
    assert read_results(path) == read(f"{PLAIN}\n001,A,1.234,1\n001,NA,2,0\n")
    assert [row["task"] for row in read_results(path)[0]] == ["001", "001"]


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ({"A": SHEET, "B": SHEET}, "the sheets 'A', 'B' all hold runs"),
        ({"A": [[], ["Two\nlines"], *SHEET, ["x", "A", "cheap", 1]]}, "line 6: cost_usd is 'cheap'"),
        ({"A": [["task", "cond", "ok"]]}, "no column named cost_usd"),
        ({}, "empty"),
    ],
)
def test_a_bad_workbook_is_refused_with_its_place(tmp_path, sheets, message):
    with pytest.raises(AbkitError, match=f"runs.xlsx.*{message}"):
        read_results(workbook(tmp_path, **sheets))


def test_a_damaged_workbook_is_refused(tmp_path):
    path = workbook(tmp_path, A=SHEET)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(AbkitError, match="cannot read it as a workbook"):
        read_results(path)


def test_a_workbook_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    path = workbook(tmp_path, A=SHEET)
    monkeypatch.setattr(results, "SIZE_LIMIT", path.stat().st_size)
    with pytest.raises(AbkitError, match="unpacked, it is larger than the limit"):
        read_results(path)


def test_a_dataframes_duplicate_rows_are_dropped_with_the_files_warning(both):
    lines = [f"{place},{line},{place}" for place, line in enumerate(RUNS)]
    runs, warnings = both(f",{PLAIN},rep", *lines, "99," + lines[0].partition(",")[2], lines[1].replace("t0", "t0 "))
    assert (len(runs), warnings) == (len(RUNS), ["2 repeated rows were dropped."])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("Café,2,A,1,1,1", "task is spelt 'café' and 'Café'"),
        ("x,1.4,A,1,1,1", "rep is '1.4'. Write a whole number"),
        ("x,-1,A,1,1,1", "rep is '-1'"),
        ("x,1,A,inf,1,1", "cost_usd is 'inf'"),
        ("x,1,A,1,1,0.5", "ok is '0.5'"),
        ("x,1,,1,1,1", "cond is ''"),
        ("café,1,A,0.7,1200,1", "two different rows"),
    ],
)
def test_a_dataframe_is_refused_for_what_its_file_is(read, line, message):
    with pytest.raises(AbkitError, match=f"lines? (2 and )?4: {message}"):
        read(CLEAN + line)
    with pytest.raises(AbkitError, match=f"rows? (0 and )?2: {message}"):
        abkit.compare(pd.read_csv(io.StringIO(CLEAN + line)))


def test_a_dataframe_of_text_is_read_as_its_file_is(both):
    runs, _ = both(f"{PLAIN},input", 't,A,$0.68,yes,"1,200"', "t,B,-,no,5")
    assert runs[["cost_usd", "ok", "input"]].fillna(-1).to_numpy().tolist() == [[0.68, 1, 1200], [-1, 0, 5]]


@pytest.mark.parametrize(
    "save",
    [
        lambda runs: runs.to_csv(index=False),
        lambda runs: "Our runs\n" + runs.to_csv(index=False, sep=";"),
        lambda runs: runs.to_json(orient="records"),
    ],
    ids=["CSV", "semicolons", "JSON"],
)
def test_other_column_names_get_the_line_that_renames_them(read, save):
    runs = made_up_runs(0.5).set_axis(["instance_id", "rep", "Variant", "cost", "resolved"], axis=1)
    for attempt in (lambda: read(save(runs)), lambda: abkit.compare(runs)):
        with pytest.raises(AbkitError, match="Found: instance_id, rep, Variant, cost and resolved") as refusal:
            attempt()
        variables = {"runs": runs}
        exec(str(refusal.value).splitlines()[-1].strip(), variables)
        assert abkit.compare(variables["runs"]).verdict == "keep"


@pytest.mark.parametrize(
    "save",
    [
        lambda runs: runs.to_json(orient="records", indent=1),
        lambda runs: runs.to_json(orient="records", lines=True),
        lambda runs: runs.to_json(),
        lambda runs: f'{{"model": "m", "runs": {runs.to_json(orient="records")}}}',
    ],
    ids=["list", "lines", "columns", "wrapped"],
)
def test_json_reads_like_its_csv(read, save):
    assert read(save(pd.read_csv(io.StringIO(CLEAN)))) == read(CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"task": "t",\n', "line 2: not valid JSON"),
        ('{"task": "t"}', "not a table"),
        ('[{"task": "t", "cond": "A", "cost_usd": {"in": 1}, "ok": true}]', "run 1: cost_usd is"),
    ],
)
def test_bad_json_is_refused_with_its_place(read, text, message):
    with pytest.raises(AbkitError, match=message):
        read(text)


def test_zeros_for_all_the_tokens_of_a_paid_run_are_not_recorded(both):
    header = f"{PLAIN},input,output,cache_read,cache_create,turns,tools"
    runs, _ = both(header, "t,A,1,1,5,5,0,0,2,0", "t,B,1,1,0,0,0,0,2,0", "u,B,0,0,0,0,0,0,0,0")
    assert runs["cache_read"].fillna(-1).tolist() == [0, -1, 0] and runs["tools"].tolist() == [0, 0, 0]
