"""Export an executed notebook as one page that opens offline."""

from typing import Any

from abkit.report.stylesheet import TEMPLATES, stylesheet


def page(notebook: Any) -> str:
    """Return the notebook's prose and results as HTML."""
    from nbconvert import HTMLExporter  # not at the top: it is slow to import, and an .ipynb does not need it

    exporter = HTMLExporter(raw_template=(TEMPLATES / "page.html").read_text(encoding="utf-8"))
    html, _ = exporter.from_notebook_node(notebook, {"style": stylesheet()})
    return html
