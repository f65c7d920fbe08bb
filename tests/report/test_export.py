import base64
import re

import pandas as pd
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from abkit.report.export import page
from abkit.report.html import Html

PIXELS = base64.b64encode(b"pixels").decode()


def shows(data, **metadata):
    return new_output("display_data", data, metadata=metadata)


def printed(text, name="stdout"):
    return new_output("stream", name=name, text=text)


def body(*cells, **options):
    return page(new_notebook(cells=list(cells)), **options).partition("<main>")[2].partition("</main>")[0].strip()


def of_outputs(*outputs):
    return body(new_code_cell("the_code()", outputs=list(outputs)))


def test_printed_text_is_one_block_of_text_as_a_terminal_leaves_it():
    html = of_outputs(printed("10%\r100%\n\x1b[31m<b>"), printed("/a/b.py: Warning", "stderr"), printed("red\x1b[0m\n"))
    assert html == '<div class="abkit output"><pre class="sentences">100%\n&lt;b&gt;red</pre></div>'


def test_a_series_is_kept_beside_a_figure():
    series = repr(pd.Series({"trim": 1.5}))
    assert series in of_outputs(shows({"text/plain": series}), shows({"image/png": PIXELS}))


@pytest.mark.parametrize(
    "text",
    ["<Axes: >", "[<matplotlib.lines.Line2D at 0x1>]", "[(0, 1), Text(0.5, 1, 'a')]", "<seaborn.FacetGrid at 0x1>"],
)
def test_what_a_drawing_call_returns_is_left_out(text):
    assert "<pre>" not in of_outputs(shows({"text/plain": text}), shows({"image/png": PIXELS}))


def test_widgets_scripts_and_cells_for_the_notebook_only_are_left_out():
    widget = shows({"application/vnd.jupyter.widget-view+json": {}, "text/plain": "VBox()"})
    script = shows({"application/javascript": "go()", "text/plain": "<IPython.core.display.Javascript object>"})
    assert of_outputs(widget, script) == body(new_markdown_cell("Hi", metadata={"tags": ["notebook-only"]})) == ""


def test_markdown_is_drawn_and_dollars_are_not_math():
    text = "## The cost\nFrom $1.20 to *$0.90*"
    for html in (body(new_markdown_cell(text)), of_outputs(shows({"text/markdown": text}))):
        assert '<h2 id="The-cost">The cost</h2>' in html and "From $1.20 to <em>$0.90</em>" in html


@pytest.mark.parametrize("kind", ["image/png", "image/jpeg"])
def test_an_image_keeps_its_alt_text_and_width(kind):
    html = of_outputs(shows({kind: PIXELS}, **{kind: {"alt": 'A "cat"', "width": 300}}))
    assert f'<img alt="A &#34;cat&#34;" width="300" src="data:{kind};base64,{PIXELS}">' in html


@pytest.mark.parametrize("kind", ["image/svg+xml", "text/html"])
def test_an_svg_becomes_an_image(kind):
    html = of_outputs(shows({kind: "<svg><script>go()</script><circle r='5'/></svg>"}))
    svg = base64.b64decode(re.search(r'base64,([^"]+)', html)[1]).decode()
    assert "<script" not in html and "<circle" in svg and "xmlns=" in svg


@pytest.mark.parametrize("source", ["![Cat](attachment:a%20b.png)", "![Cat](c.png)", '<img alt="Cat" src="c.png">'])
def test_an_image_in_markdown_is_embedded(tmp_path, source):
    (tmp_path / "c.png").write_bytes(b"pixels")
    html = body(new_markdown_cell(source, attachments={"a b.png": {"image/png": PIXELS}}), folder=tmp_path)
    assert f'src="data:image/png;base64,{PIXELS}"' in html and 'alt="Cat"' in html


@pytest.mark.parametrize("address", ["gone.png", "notes.txt", "https://example.invalid/a.png", "attachment:gone.png"])
def test_an_image_that_cannot_be_embedded_is_named_and_leaves_its_alt_text(tmp_path, capsys, address):
    (tmp_path / "notes.txt").write_text("private")
    assert '<img alt="Cat">' in body(new_markdown_cell(f"![Cat]({address})"), folder=tmp_path)
    assert address in capsys.readouterr().err


@pytest.mark.parametrize(
    "html",
    [
        "<script>bad()</script>",
        '<img src="data:image/png;base64,AA" onerror="bad()">',
        '<a href="javascript:bad()">a</a><a href="data:text/html,bad">a</a>',
        '<iframe src="bad.html"></iframe><link rel="stylesheet" href="bad.css"><style>b { color: red }</style>',
        '<meta http-equiv="refresh" content="0;url=bad.html">',
        '<p style="background: url(bad.png)">a</p><style>@import "bad.css"; p { background: url(bad.png) }</style>',
        "</div></main><style>.bad { display: none }</style>",
    ],
)
def test_users_html_runs_nothing_and_loads_nothing(html):
    html = f"<b>Kept</b>{html}"
    after_a_section = {"text/html": Html("")._repr_html_() + html, "text/plain": "<IPython.core.display.HTML object>"}
    outputs = [{"text/html": html}, {"text/markdown": html}, after_a_section]
    for result in [body(new_markdown_cell(html)), *(of_outputs(shows(data)) for data in outputs)]:
        assert "Kept" in result and "bad" not in result and result.count("<div") == result.count("</div")


def test_a_styled_table_keeps_its_colours():
    table = pd.DataFrame({"cost": [1, 2]}).style.highlight_max(color="gold").to_html()
    assert re.search(r"<td[^>]*background-color: ?gold[^>]*>2<", of_outputs(shows({"text/html": table})))


def test_a_section_passes_whole_and_gives_the_title():
    section = '<div data-title="a &amp; b"><svg><line x1="0"/></svg></div>'
    html = page(new_notebook(cells=[new_code_cell(outputs=[shows({"text/html": Html(section)._repr_html_()})])]))
    assert section in html and "<title>a &amp; b</title>" in html and html.count("<style>") == 1


def test_a_displayed_figure_is_not_repeated_when_its_cell_ends():
    other = shows({"image/png": base64.b64encode(b"other").decode()})
    html = of_outputs(shows({"image/png": PIXELS}, alt="Mine"), shows({"image/png": PIXELS}), other)
    assert re.findall(r'alt="([^"]+)"', html) == ["Mine", "A figure"]
