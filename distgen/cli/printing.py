"""Results as plain text on standard output."""

from typing import TYPE_CHECKING

import typer

from distgen.errors import without_credentials
from distgen.report.tables import Section, Summary, cautions, describe_run, sections

if TYPE_CHECKING:
    from distgen.runtime.plan import Plan


def say(text: str) -> None:
    """Print a line that may hold a URL."""
    typer.echo(without_credentials(text))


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
    say(f"\nReport: {out.rstrip('/')}/report.html")


def print_traits(summary: Summary, out: str) -> None:
    from distgen.report.traits import describe_traits, overview_section

    typer.echo(describe_traits(summary))
    print_section(overview_section(summary))
    say(f"\nReport: {out.rstrip('/')}/report.html")


def print_plan(plan: "Plan") -> None:
    from dask.utils import format_bytes, format_time

    def size(count: float) -> str:
        return format_bytes(int(count)) if count else "–"

    shape = f"{plan.samples:,} samples" + (f" and up to {plan.variants:,} variants" if plan.variants else "")
    where = "this process" if plan.workers == 1 else f"{plan.workers} workers"
    typer.echo(
        f"{shape}, on {where} with {plan.threads} threads in all and {size(plan.budget)} of memory each."
    )
    rows = [
        [
            step.name,
            step.strategy,
            size(step.memory),
            size(step.scratch),
            f"{step.tasks:,}",
            format_time(step.seconds),
        ]
        for step in plan.steps
    ]
    notes = [
        f"About {format_time(plan.seconds)} in all, at the rates of a recent server's cores. Nothing was written."
    ]
    if plan.workers == 1 and sum(step.scratch for step in plan.steps) > plan.scratch_free:
        notes.append(f"The scratch space has only {size(plan.scratch_free)} free. Give a larger --scratch.")
    print_section(Section("Plan", ["step", "strategy", "memory", "scratch", "tasks", "time"], rows, notes))
