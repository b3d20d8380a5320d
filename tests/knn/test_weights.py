"""A weighted model needs its weighted variants in a new cohort, and no others."""

import numpy as np
import pandas as pd
import pytest

from distgen import KNN, Cohort, DistgenError, load
from tests.studies import study


@pytest.mark.parametrize("kernel", ["product", "gaussian", "ibs"])
def test_only_weighted_variants_count_as_the_models(tmp_path, kernel):
    data = study()
    ids = data.cohort(np.arange(400.0)).genotypes.variants["id"]
    chosen = pd.DataFrame({"ID": ids[:: len(ids) // 12]})
    calls = data.dosages[:, data.genotypes.variants["id"].isin(chosen["ID"])]
    cohort = data.cohort(np.nansum(calls, axis=1) + np.random.default_rng(0).standard_normal(400))
    fitted = KNN(1, kernel=kernel, weights=chosen.assign(weight=1)).fit(cohort)
    fitted.save(tmp_path / "model")
    data.write(tmp_path / "g", cohort.trait.values)
    model = load(tmp_path / "model", training=tmp_path / "g")

    found = model.predict(Cohort(tmp_path / "g", extract=chosen))
    np.testing.assert_allclose(found, fitted.predict(cohort), atol=1e-3)
    with pytest.raises(DistgenError, match=f"matches 0 of the model's {len(chosen)} variants"):
        model.predict(Cohort(tmp_path / "g", exclude=chosen))
    assert kernel != "product" or len(model.effects_) == len(chosen)
