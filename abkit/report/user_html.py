"""Turn users' Markdown and HTML into HTML that runs no script, loads nothing and styles only itself."""

import base64
import mimetypes
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import css_inline
import mistune
import nh3
from markupsafe import Markup

from abkit.errors import AbkitError
from abkit.formats.text import MB, read_bytes

_IMAGE_LIMIT = 20 * MB
_STYLE_PROPERTIES = set(
    "background background-color border border-bottom border-left border-right border-top color display font-family "
    "font-size font-style font-weight height max-width opacity padding text-align text-decoration vertical-align "
    "white-space width".split()
)
_STYLE_THAT_LOADS = re.compile(r"url|image|src|\\", re.I)
_INLINE_SVG = re.compile(r"<svg\b.*?</svg>", re.S)
_ADDRESS = re.compile(r"[a-z][a-z0-9+.-]*:|//", re.I)


@dataclass(frozen=True)
class Images:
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
            return kind, svg_as_base64(content) if "<svg" in content else content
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


def from_markdown(text: str, images: Images) -> Markup:
    """Return Markdown as safe HTML. Dollar signs are only dollar signs."""
    renderer = _Renderer(escape=False, allow_harmful_protocols=True)  # `from_html` checks tags and addresses
    markdown = mistune.create_markdown(renderer=renderer, plugins=["strikethrough", "table", "url"])
    return from_html(str(markdown(text)), images)


def from_html(html: str, images: Images) -> Markup:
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
        lambda svg: f'<img alt="A figure" src="data:image/svg+xml;base64,{svg_as_base64(svg[0])}">', html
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


def svg_as_base64(svg: str) -> str:
    """Return an SVG in base64, with the namespace without which a browser does not draw it as an image."""
    if "xmlns=" not in svg:
        svg = svg.replace("<svg", '<svg xmlns="http://www.w3.org/2000/svg"', 1)
    return base64.b64encode(svg.encode(errors="replace")).decode()


def _with_inline_styles(html: str) -> str:
    try:
        return css_inline.inline(html, load_remote_stylesheets=False)
    except css_inline.InlineError:  # broken CSS costs the colours, and not the content
        return html
