"""Export an executed notebook as one page that opens offline: its prose and results, with no code."""

import re
from collections.abc import Iterator
from html import unescape
from itertools import groupby
from pathlib import Path
from typing import Any

from jinja2 import Template
from markupsafe import Markup

from abkit.display import printable
from abkit.report.stylesheet import TEMPLATES, stylesheet
from abkit.report.user_html import Images, from_html, from_markdown, svg_as_base64

_SVG = "image/svg+xml"
_IMAGE_TYPES = (_SVG, "image/png", "image/jpeg", "image/gif", "image/webp")
_WIDGET = "application/vnd.jupyter.widget-view+json"
_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_OVERWRITTEN = re.compile(r"^.*\r(?=.)", re.M)  # the part of a line before a carriage return
_ALIGNED = re.compile(r"  |\t|\|")  # text in columns, which a wrapped line would scramble
_DRAWING_REPR = re.compile(r"<(Axes|Figure|matplotlib\.|seaborn\.|\w+Container )|\bText\(")
_DISPLAY_REPR = re.compile(r"<IPython\.[\w.]+( object| at 0x\w+)>")


def page(notebook: Any, folder: Path = Path()) -> str:
    """Return the notebook's prose and results as HTML. The paths of its images are relative to `folder`."""
    cells = [cell for cell in notebook.cells if "notebook-only" not in cell.metadata.get("tags", ())]
    body = Markup("\n").join(part for cell in cells for part in _parts(cell, folder))
    title = re.search(r'<\w+ [^<>]*data-title="([^"]+)"', body)
    template = Template((TEMPLATES / "page.html").read_text(encoding="utf-8"), autoescape=True)
    return template.render(
        title=unescape(title[1]) if title else "abkit",
        styles=[stylesheet(), (TEMPLATES / "notebook.css").read_text(encoding="utf-8")],
        body=body,
    )


def _parts(cell: Any, folder: Path) -> Iterator[Markup]:
    """Yield the HTML of what a cell shows."""
    images = Images(folder, cell.get("attachments", {}))
    if cell.cell_type == "markdown":
        yield Markup('<div class="abkit prose">{}</div>').format(from_markdown(cell.source, images))
    # What goes to stderr is left out: it holds warnings, which name files on the author's machine.
    outputs = [output for output in cell.get("outputs", ()) if "data" in output or output.get("name") == "stdout"]
    for is_printed, group in groupby(_each_figure_once(outputs), key=lambda output: output.output_type == "stream"):
        if is_printed:
            yield _in_block(_text("".join(output.text for output in group)))
        else:
            yield from (_result(output, cell, images) for output in group)


def _each_figure_once(outputs: list[Any]) -> Iterator[Any]:
    """Yield the outputs without the copy of a displayed figure that matplotlib adds when the cell ends."""
    seen = set()
    for output in outputs:
        if kind := _image_type(output):
            if output.data[kind] in seen:
                continue
            seen.add(output.data[kind])
        yield output


def _result(output: Any, cell: Any, images: Images) -> Markup:
    """Return the richest form of an output that a page without scripts can show."""
    data = output.data
    if _WIDGET in data:
        return Markup()
    html, plain = data.get("text/html", ""), data.get("text/plain", "")
    own_style = f"<style>{stylesheet()}</style>"
    is_from_ipython = _DISPLAY_REPR.fullmatch(plain)  # such as HTML(...), which holds whatever its author put in
    if html.startswith(own_style) and not is_from_ipython:
        return Markup(html.replace(own_style, ""))
    if kind := _image_type(output):
        return _in_block(_image(output, kind, cell))
    if html:
        return _in_block(from_html(html.replace(own_style, ""), images))
    if "text/markdown" in data:
        return _in_block(from_markdown(data["text/markdown"], images))
    if is_from_ipython:
        return _in_block(_text(data.get("text/latex", "")))
    is_beside_figure = any(_image_type(other) for other in cell.outputs)
    if is_beside_figure and _DRAWING_REPR.search(plain):
        return Markup()
    return _in_block(_text(plain))


def _in_block(html: Markup) -> Markup:
    return Markup('<div class="abkit output">{}</div>').format(html) if html.strip() else Markup()


def _text(text: str) -> Markup:
    """Return text as a terminal would leave it, without its colours."""
    shown = _OVERWRITTEN.sub("", _TERMINAL_CODE.sub("", text).replace("\r\n", "\n")).replace("\r", "").rstrip()
    if not shown:
        return Markup()
    if not _ALIGNED.search(shown):
        return Markup('<pre class="sentences">{}</pre>').format(printable(shown))
    columns = max(map(len, shown.expandtabs().split("\n")))
    return Markup('<pre style="--columns: {}">{}</pre>').format(columns, printable(shown))


def _image_type(output: Any) -> str | None:
    return next((kind for kind in _IMAGE_TYPES if kind in output.get("data", {})), None)


def _image(output: Any, kind: str, cell: Any) -> Markup:
    """Return an image as an <img>, in which an SVG can run no script and load nothing."""
    content = output.data[kind]
    details = {**cell.metadata, **output.metadata, **output.metadata.get(kind, {})}
    alt = details.get("alt")
    if kind == _SVG:
        if title := re.search(r"<title[^>]*>([^<]+)</title>", content):
            alt = alt or unescape(title[1])
        content = svg_as_base64(content)
    width = Markup(' width="{}"').format(details["width"]) if "width" in details else ""
    return Markup('<img alt="{}"{} src="data:{};base64,{}">').format(alt or "A figure", width, kind, content.strip())
