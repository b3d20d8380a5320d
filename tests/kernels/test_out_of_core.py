"""Tiles that do not fit in memory, and jobs that are cut off."""

import numpy as np
import pytest

from distgen import KNN, Cohort, DistgenError, Runtime, plan_kernel, plan_run, write_kernel
from distgen.errors import StorageError
from distgen.kernels.product import ProductKernel
from distgen.kernels.recipe import Room
from distgen.kernels.tiles import TileGrid
from distgen.runtime.limits import cgroup_limits
from distgen.runtime.scratch import Scratch
from tests import reference
from tests.studies import run, study

pytestmark = pytest.mark.usefixtures("on_cpu")


@pytest.fixture
def data():
    return study(1100, 1000)  # 15 tiles


@pytest.fixture
def cohort(data):
    return data.cohort(data.draw([0.4, 0.3, 0.3]))


@pytest.fixture
def cramped(monkeypatch):
    monkeypatch.setattr(Room, "of", lambda recipe, n_tiles, **_: Room(computed=4, kept=min(n_tiles, 3)))


@pytest.mark.parametrize("options", [{}, {"missing": "pairwise"}, {"batches": 3}], ids=str)
def test_a_spilled_fit_is_the_fit_in_memory(request, tmp_path, cohort, options):
    train, test = cohort[50:], cohort[:50]
    expected = KNN(precision="fast", **options).fit(train)
    predicted = expected.predict(test)
    request.getfixturevalue("cramped")
    with Runtime(scratch=tmp_path):
        model = KNN(precision="fast", **options).fit(train)
        np.testing.assert_allclose(model.predict(test), predicted, atol=1e-6)
    assert (expected.summary_["solver"]["tiles_spilled"], model.summary_["solver"]["tiles_spilled"]) == (
        0,
        12,
    )
    assert model.components_.equals(expected.components_)
    assert not any(tmp_path.iterdir())


def test_spilled_kernel_files_go_through_the_default_scratch(cramped, tmp_path, monkeypatch, data):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    assert write_kernel(Cohort(data.genotypes), tmp_path / "k", missing="pairwise")["tiles_spilled"] == 12
    exact, divisors = reference.kernel(data.dosages, pairwise=True)
    np.testing.assert_allclose(reference.read_triangle(tmp_path / "k.grm.bin"), exact, atol=3e-6)
    np.testing.assert_array_equal(reference.read_triangle(tmp_path / "k.grm.N.bin"), divisors)
    assert not any((tmp_path / "scratch").iterdir())


@pytest.fixture
def cut_off(cramped, tmp_path, monkeypatch, cohort):
    """A scratch folder that a fit left after two of its sweeps."""
    fill, sweeps = ProductKernel.fill, []

    def fill_twice(*arguments):
        sweeps.append(None)
        if len(sweeps) > 2:
            raise SystemExit  # as on SIGTERM
        return fill(*arguments)

    with monkeypatch.context() as patch, Runtime(scratch=tmp_path), pytest.raises(SystemExit):
        patch.setattr(ProductKernel, "fill", fill_twice)
        KNN().fit(cohort)
    return tmp_path


def test_a_rerun_goes_on_from_its_whole_tiles(cut_off, cohort):
    tile = next(cut_off.glob("*/1.0"))
    tile.write_bytes(tile.read_bytes()[:-4])
    with Runtime(scratch=cut_off):
        model = KNN().fit(cohort)
    assert model.summary_["solver"]["tiles_resumed"] == 7
    assert model.components_.equals(KNN().fit(cohort).components_)
    assert not any(cut_off.iterdir())


@pytest.mark.parametrize("change", ["calls", "people", "missing", "precision"])
def test_other_inputs_or_options_reuse_nothing(cut_off, data, cohort, change):
    options = {"missing": {"missing": "pairwise"}, "precision": {"precision": "fast"}}.get(change, {})
    if change == "calls":
        cohort = study(1100, 1000, seed=1).cohort(cohort.trait.values)
    with Runtime(scratch=cut_off):
        model = KNN(**options).fit(cohort[::-1] if change == "people" else cohort)
    assert model.summary_["solver"]["tiles_resumed"] == 0


def test_too_little_scratch_space_is_refused_before_any_tile(cramped, tmp_path, monkeypatch, cohort):
    monkeypatch.setattr(Scratch, "free_bytes", lambda self: 1000)
    monkeypatch.delattr(ProductKernel, "slabs")
    with Runtime(scratch=tmp_path), pytest.raises(DistgenError, match=r"need 3\.00 MiB.*--scratch"):
        KNN().fit(cohort)


def test_a_tile_that_vanishes_is_an_error(cramped, tmp_path, monkeypatch, cohort):
    monkeypatch.setattr(Scratch, "write", lambda *_: None)
    with Runtime(scratch=tmp_path), pytest.raises(StorageError, match="scratch"):
        KNN().fit(cohort)


@pytest.mark.parametrize("workers", [1, 3, 64])
@pytest.mark.parametrize("shape", [(500_000,), (1000,), (90_000, 400_000)], ids=str)
def test_panels_cover_every_tile_once_and_are_balanced(shape, workers):
    grid = TileGrid.of(*shape)
    panels = grid.panels(workers)
    assert [position for panel in panels for position in panel] == grid.panels(1)[0]
    areas = [sum(height * width for height, width in map(grid.shape, panel)) for panel in panels]
    assert max(areas) <= sum(areas) / workers + grid.size**2


def test_a_containers_limit_is_found_in_either_version_of_control_groups(tmp_path):
    files = {
        "job/step/memory.max": "max",
        "job/memory.max": "4000",
        "memory/old/memory.limit_in_bytes": "9000",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    (tmp_path / "self").write_text("0::/job/step\n4:memory:/old\n3:cpu:/other\n")
    assert cgroup_limits(tmp_path, tmp_path / "self") == [4000, 9000]


def test_the_plan_foresees_what_is_spilled_and_reads_no_genotypes(cramped, monkeypatch, cohort):
    monkeypatch.delattr("distgen.data.genotypes.view.Genotypes.read")
    steps = {step.name: step for step in plan_run(KNN(precision="fast"), cohort, test=0.04).steps}
    assert list(steps) == ["statistics", "kernel", "components", "prediction"]
    assert "80% in scratch" in steps["kernel"].strategy
    assert (steps["kernel"].tasks, plan_kernel(cohort).steps[1].tasks) == (4, 4)


@pytest.mark.parametrize("command", ["kernel", "knn"])
def test_a_dry_run_writes_nothing(tmp_path, data, cohort, command):
    data.write(tmp_path / "g", cohort.trait.values)
    printed = run(command, tmp_path / "g", "--dry-run", "--out", tmp_path / "out")
    assert "15 float32 tiles" in printed
    assert not list(tmp_path.glob("out*"))
