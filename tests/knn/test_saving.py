import json
import shutil

import fsspec
import numpy as np
import pytest

from distgen import KNN, Cohort, DistgenError, import_genotypes, load
from tests.studies import study


@pytest.fixture
def cohort(tmp_path):
    data = study()
    (tmp_path / "training").mkdir()
    return Cohort(data.write(tmp_path / "training" / "g", data.draw([0.4, 0.5, 0.3])))


def saved(cohort, folder, **options):
    model = KNN(**options).fit(cohort[80:])
    model.save(folder)
    return model


@pytest.mark.parametrize("options", [{"degree": 1}, {}, {"missing": "pairwise", "degree": 1}], ids=str)
def test_a_loaded_model_is_the_same(tmp_path, cohort, options):
    model = saved(cohort, tmp_path / "model", **options)
    loaded = load(tmp_path / "model")
    assert loaded.get_params() == model.get_params()
    assert loaded.components_.equals(model.components_)
    np.testing.assert_array_equal(loaded.predict(cohort[:80]), model.predict(cohort[:80]))
    np.testing.assert_allclose(loaded.predict(cohort[80:]), model.predict(cohort[80:]), atol=1e-5)


def test_a_linear_model_holds_nothing_per_person_and_needs_no_training_data(tmp_path, cohort):
    model = saved(cohort, tmp_path / "model", degree=1)
    expected = model.predict(cohort)
    shutil.rmtree(tmp_path / "training")
    assert not model.summary_["individual_level"]
    assert {path.name for path in (tmp_path / "model").iterdir()} == {
        "model.json",
        "model.safetensors",
        "model.variants.parquet",
    }
    np.testing.assert_array_equal(load(tmp_path / "model").predict(Cohort(study().genotypes)), expected)


def test_a_kernel_model_finds_moved_genotypes_and_refuses_others(tmp_path, cohort):
    model = saved(cohort, tmp_path / "model")
    new = Cohort(study().genotypes)[:80]
    expected = model.predict(new)
    import_genotypes(tmp_path / "training" / "g", tmp_path / "moved.vcz")
    assert model.summary_["individual_level"]

    bed = tmp_path / "training" / "g.bed"
    content = bytearray(bed.read_bytes())
    content[50] ^= 0xFF
    bed.write_bytes(content)
    with pytest.raises(DistgenError, match=r"not those that it was fitted on.*--training"):
        load(tmp_path / "model").predict(new)
    shutil.rmtree(tmp_path / "training")
    with pytest.raises(DistgenError, match="--training"):
        load(tmp_path / "model").predict(new)
    np.testing.assert_array_equal(
        load(tmp_path / "model", training=tmp_path / "moved.vcz").predict(new), expected
    )


def test_a_model_loads_from_a_url(tmp_path, cohort):
    model = saved(cohort, tmp_path / "model", degree=1)
    fsspec.filesystem("memory").put(str(tmp_path / "model"), "/saved", recursive=True)
    np.testing.assert_array_equal(load("memory://saved").predict(cohort), model.predict(cohort))


@pytest.mark.parametrize("name", ["model.json", "model.safetensors", "model.variants.parquet"])
def test_a_damaged_model_is_refused(tmp_path, cohort, name):
    saved(cohort, tmp_path / "model", degree=1)
    path = tmp_path / "model" / name
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(DistgenError, match="incomplete or damaged"):
        load(tmp_path / "model")


def test_a_later_format_asks_for_an_upgrade(tmp_path, cohort):
    saved(cohort, tmp_path / "model", degree=1)
    path = tmp_path / "model" / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(DistgenError, match=r"format 99.*upgrade"):
        load(tmp_path / "model")
