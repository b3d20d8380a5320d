"""Filling the page's template. A report without plots does not wait for Matplotlib."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2

from distgen.report.tables import Section, Summary

if TYPE_CHECKING:
    from distgen.report.figures import Plot


def render_page(
    path: Path,
    title: str,
    lead: str,
    summary: Summary,
    shown: dict[str, Section],
    *,
    plots: "dict[str, list[Plot]] | None" = None,
    cautions: Sequence[str] = (),
) -> None:
    """Write the sections, each with the plots of its name, and how they were made."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("distgen.report"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    page = environment.get_template("report.html").render(
        title=title, lead=lead, cautions=cautions, sections=shown, plots=plots or {}, summary=summary
    )
    path.write_text(page, encoding="utf-8")
