import pytest

from abkit.errors import AbkitError
from abkit.files import results
from abkit.files.results import read_results, write_results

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
        CLEAN.replace(",", "\t").encode("utf-16"),
        "Our results,,,,,\n\n" + CLEAN + ",,,,,\n\n",
        CLEAN.replace(HEADER, "Task, Rep, Cond, Cost USD, Input, OK\n"),
        CLEAN.replace("0.68,1200", '$0.68,"1,200"').replace(",1,A", ",1.0,A"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("0.68", '"0,68"').replace("1.234", '"1,234"'),
    ],
    ids=["French", "German", "sep line", "Unicode text", "title", "spaced", "formatted", "spare columns", "quoted"],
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
        (CLEAN + "café,1,A,0.7,1200,1\n", "lines 2 and 4: two different results"),
        (CLEAN + "x,1,A,cheap,1,1\n", "line 4: cost_usd is 'cheap'"),
        (CLEAN + "x,1,A,-1,1,1\n", "line 4: cost_usd is '-1'"),
        (CLEAN + 'x,1,A,"1,234",1,1\n', "line 4: cost_usd is '1,234'. Write it with '.'"),
        (CLEAN + "x,1,A,0,68,1,1\n", "line 4: the header has 6 cells, and this line 7"),
        (CLEAN + "x,1,A,0.6", "line 4: .*this line 4"),
        (CLEAN + "x,1,A,1,1,maybe\n", "line 4: ok is 'maybe'"),
        (CLEAN + "x,,A,1,1,1\n", "line 4: rep is empty"),
        (CLEAN + "Total,,,1.9,,\n", "line 4: cond is ''"),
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


@pytest.mark.parametrize("rows", [["t,A,1,1", "t,B,2,1"] * 2, ["t,A,0.12345,1", "t,B,2,1", "t,A,0.12345,1"]])
def test_without_rep_doubled_rows_are_not_new_runs(read, rows):
    runs, warnings = read("\n".join(["task,cond,cost_usd,ok", *sorted(rows)]))
    assert len(runs) == 2 and "dropped" in warnings[0]
