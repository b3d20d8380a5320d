"""No kind of kernel makes noise heritable."""

import numpy as np
import pytest

from distgen import KNN
from tests.studies import study


@pytest.mark.parametrize("kernel", ["gaussian", "polynomial"])
def test_an_additive_trait_has_the_product_kernels_heritability(kernel):
    data = study(600, 600, related=0.0)
    cohorts = [data.cohort(trait) for trait in data.draw([0.4, 0.6], count=4)]
    found, expected = (
        np.mean(
            [KNN(1, kernel=kind, p_values="none").fit(each).heritability_["estimate"] for each in cohorts]
        )
        for kind in (kernel, "product")
    )
    assert found == pytest.approx(expected, abs=0.05)
