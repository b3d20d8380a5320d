"""The command line. It parses, calls the public API and prints. Nothing slow is imported until a command runs."""

import gc
from typing import Annotated

import typer

import distgen
from distgen.cli import compare, data, functional, models, networks, quality, set_tests, simulate, topology
from distgen.cli.command import as_command, exit_cleanly_when_terminated

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

app.command("import")(as_command(data.import_))
app.command("info")(as_command(data.info))
app.command("qc")(as_command(quality.qc))
app.command("pca")(as_command(quality.pca))
app.command("split")(as_command(data.split))
app.command("simulate")(as_command(simulate.simulate))
app.command("kernel")(as_command(data.kernel))
app.command("knn")(as_command(models.knn))
app.command("set-test")(as_command(set_tests.set_test))
app.command("topology")(as_command(topology.topology))
app.command("gennet")(as_command(networks.gennet))
app.command("lasso")(as_command(networks.lasso))
app.command("fnn")(as_command(functional.fnn))
app.command("nn")(as_command(functional.nn))
app.command("compare")(as_command(compare.compare))
app.command("predict")(as_command(models.predict))


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"distgen {distgen.__version__}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Predict traits from genotypes at biobank scale, and explain the prediction."""


def main() -> None:
    exit_cleanly_when_terminated()
    # Libraries load millions of objects that never die. Searching them for cycles, while they load and
    # again at exit, would take most of a second.
    gc.set_threshold(200_000)
    try:
        app(prog_name="distgen")
    finally:
        gc.freeze()
