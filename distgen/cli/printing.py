"""Results as plain text on standard output."""

import typer

from distgen.errors import without_credentials
from distgen.report.tables import Section, Summary, cautions, describe_run, sections


def print_section(section: Section) -> None:
    if not section.rows and not section.notes:
        return
    typer.echo(f"\n{section.title}")
    table = [section.header, *section.rows] if section.rows else []
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for name, *cells in table:
        aligned = (cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True))
        typer.echo("  " + "  ".join([name.ljust(widths[0]), *aligned]))
    for note in section.notes:
        typer.echo(f"  {note}")


def print_run(summary: Summary, out: str) -> None:
    typer.echo(describe_run(summary))
    for section in sections(summary).values():
        print_section(section)
    for caution in cautions(summary):
        typer.echo(f"\n{caution}")
    typer.echo(without_credentials(f"\nReport: {out.rstrip('/')}/report.html"))
