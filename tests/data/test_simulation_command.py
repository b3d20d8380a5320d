"""`distgen simulate` beside the Python API."""

from dataclasses import asdict

from typer.testing import CliRunner

import distgen
from distgen.cli import app
from distgen.cli.simulate import CohortSettings, TraitSettings
from distgen.data.simulation import CohortDesign, TraitDesign
from distgen.workflows.simulating import COHORT_FILES, TRAIT_FILES


def run(options, *paths):
    return CliRunner().invoke(app, ["simulate", *options.split(), *map(str, paths)])


def test_the_options_are_the_designs():
    assert asdict(CohortSettings()) == asdict(CohortDesign())
    assert asdict(TraitSettings()) == asdict(TraitDesign())


def test_the_command_writes_what_the_api_does(tmp_path):
    options = "--samples 90 --variants 200 --populations 2 --traits 2 --epistatic 0.2 --seed 4 --out"
    result = run(options, tmp_path / "command")
    assert result.exit_code == 0
    assert "90 samples and 200 variants" in result.stdout
    cohort, traits = CohortDesign(populations=2), [TraitDesign(epistatic=0.2)] * 2
    distgen.simulate(tmp_path / "api", samples=90, variants=200, cohort=cohort, traits=traits, seed=4)
    for suffix in COHORT_FILES + TRAIT_FILES:
        assert (tmp_path / f"command{suffix}").read_bytes() == (tmp_path / f"api{suffix}").read_bytes()


def test_cohort_options_are_refused_for_existing_genotypes(tmp_path):
    distgen.simulate(tmp_path / "old", samples=50, variants=100)
    paths = tmp_path / "new", "--genotypes", tmp_path / "old"
    refused = run("--missing 0.1 --out", *paths)
    assert refused.exit_code == 2
    assert "do not apply" in refused.stderr
    assert run("--prevalence 0.2 --out", *paths).exit_code == 0
    assert (tmp_path / "new.pheno.tsv").read_text().count("\t1\n") == 10
