"""Progress bars on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Advance = Callable[[float], None]


@contextmanager
def progress_bar(name: str, total: float | None, *, visible: bool) -> Iterator[Advance]:
    """Show a bar of `total` steps, or a pulsing one if that is unknown. It vanishes when done."""
    if not visible:
        yield lambda steps: None
        return
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    columns = (*Progress.get_default_columns(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task(name, total=total)
        yield lambda steps: bar.advance(task, steps)
