"""Export an executed notebook as one page that opens offline: its prose and results, with no code.

A user's own Markdown and HTML are cleaned, so that the page runs no script, loads nothing, and keeps its style.
"""

import base64
import mimetypes
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from html import unescape
from itertools import groupby
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import css_inline
import mistune
import nh3
from jinja2 import Template
from markupsafe import Markup

from abkit.display import printable
from abkit.errors import AbkitError
from abkit.experiment.text import MB, read_bytes
from abkit.report.html import TEMPLATES, stylesheet

_IMAGE_LIMIT = 20 * MB
_STYLE_PROPERTIES = set(
    "background background-color border border-bottom border-left border-right border-top color display font-family "
    "font-size font-style font-weight height max-width opacity padding text-align text-decoration vertical-align "
    "white-space width".split()
)
_STYLE_THAT_LOADS = re.compile(r"url|image|src|\\", re.I)
_INLINE_SVG = re.compile(r"<svg\b.*?</svg>", re.S)
_ADDRESS = re.compile(r"[a-z][a-z0-9+.-]*:|//", re.I)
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
    images = _Images(folder, cell.get("attachments", {}))
    if cell.cell_type == "markdown":
        yield Markup('<div class="abkit prose">{}</div>').format(_from_markdown(cell.source, images))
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


def _result(output: Any, cell: Any, images: "_Images") -> Markup:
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
        return _in_block(_from_html(html.replace(own_style, ""), images))
    if "text/markdown" in data:
        return _in_block(_from_markdown(data["text/markdown"], images))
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
        content = _svg_as_base64(content)
    width = Markup(' width="{}"').format(details["width"]) if "width" in details else ""
    return Markup('<img alt="{}"{} src="data:{};base64,{}">').format(alt or "A figure", width, kind, content.strip())


@dataclass(frozen=True)
class _Images:
    """Where a cell's images are: among its attachments, or in files."""

    folder: Path
    attachments: dict[str, dict[str, str]]  # by name, then by type, in base64

    def embedded(self, address: str) -> str | None:
        """Return an image as a data address. If it cannot be had, say so and return None."""
        if address.startswith("data:image/"):
            return address
        try:
            kind, content = self._read(unquote(address))
        except AbkitError as error:
            print(f"An image is left out of the page. {error}", file=sys.stderr)
            return None
        return f"data:{kind};base64,{content}"

    def _read(self, address: str) -> tuple[str, str]:
        if attached := self.attachments.get(address.removeprefix("attachment:")):
            kind, content = next(iter(attached.items()))
            return kind, _svg_as_base64(content) if "<svg" in content else content
        if _ADDRESS.match(address):
            raise AbkitError(f"{address}: not a file or an attachment. Save the image beside the notebook.")
        path = self.folder / address
        kind = mimetypes.guess_type(path)[0] or ""
        if not kind.startswith("image/"):
            raise AbkitError(f"{path}: not an image. Give a PNG, JPEG, GIF or SVG file.")
        return kind, base64.b64encode(read_bytes(path, _IMAGE_LIMIT)).decode()


class _Renderer(mistune.HTMLRenderer):
    """Gives each heading the id that it has in JupyterLab, so that links to it work."""

    def heading(self, text: str, level: int, **attrs: Any) -> str:
        return super().heading(text, level, id=mistune.escape(Markup(text).striptags().replace(" ", "-")))


def _from_markdown(text: str, images: _Images) -> Markup:
    """Return Markdown as safe HTML. Dollar signs are only dollar signs."""
    renderer = _Renderer(escape=False, allow_harmful_protocols=True)  # `_from_html` checks tags and addresses
    markdown = mistune.create_markdown(renderer=renderer, plugins=["strikethrough", "table", "url"])
    return _from_html(str(markdown(text)), images)


def _from_html(html: str, images: _Images) -> Markup:
    """Return HTML without all that could run, load or restyle the page, and with its images embedded."""

    def checked(tag: str, attribute: str, value: str) -> str | None:
        if attribute == "src":
            return images.embedded(value)
        if attribute == "style" and _STYLE_THAT_LOADS.search(value):
            return None
        if attribute == "href" and _ADDRESS.match(value.strip()) and not value.startswith(("http", "mailto:")):
            return None
        return value

    html = _INLINE_SVG.sub(
        lambda svg: f'<img alt="A figure" src="data:image/svg+xml;base64,{_svg_as_base64(svg[0])}">', html
    )
    if "<style" in html:  # a Styler's colours are rules, which survive only on the cells that they apply to
        html = _with_inline_styles(html)
    return Markup(
        nh3.clean(
            html,
            tags=nh3.ALLOWED_TAGS | {"tfoot"},
            attributes={**nh3.ALLOWED_ATTRIBUTES, "*": {"id", "style", "title"}, "details": {"open"}},
            attribute_filter=checked,
            url_schemes={"http", "https", "mailto", "data", "attachment"},
            filter_style_properties=_STYLE_PROPERTIES,
        )
    )


def _svg_as_base64(svg: str) -> str:
    """Return an SVG in base64, with the namespace without which a browser does not draw it as an image."""
    if "xmlns=" not in svg:
        svg = svg.replace("<svg", '<svg xmlns="http://www.w3.org/2000/svg"', 1)
    return base64.b64encode(svg.encode(errors="replace")).decode()


def _with_inline_styles(html: str) -> str:
    try:
        return css_inline.inline(html, load_remote_stylesheets=False)
    except css_inline.InlineError:  # broken CSS costs the colours, and not the content
        return html
