"""What `--relatives` means for a fit's own folds, and for a fit to one region."""

import numpy as np
import pandas as pd

from distgen import KNN
from tests.studies import study


def test_with_relatives_named_nobody_is_cross_validated_by_a_sibling():
    data = study(400, 3000)
    families = pd.factorize(data.genotypes.samples.get_level_values("FID"))[0]
    # All that can be predicted is what siblings share.
    random = np.random.default_rng(0)
    cohort = data.cohort(random.normal(size=50)[families] + 0.3 * random.normal(size=400))
    apart = KNN(1).fit(cohort)
    cohort.assign(relatives=True, kinship=0.12)
    together = KNN(1).fit(cohort)
    found = [np.corrcoef(model.cross_validated_, cohort.trait.values)[0, 1] for model in (apart, together)]
    assert found[0] > 0.8
    assert abs(found[1]) < 0.35
    assert [model.summary_["folds_keep_relatives"] for model in (apart, together)] == [False, True]


def test_a_cohort_narrowed_to_a_region_finds_relatives_in_the_whole_genome():
    data = study(400, 3000)
    whole = data.cohort(data.draw([0.5, 0.5]))
    region = whole.with_variants(np.arange(20))
    for cohort in (whole, region):
        cohort.assign(relatives=True, kinship=0.12)
    assert whole.related_pairs.size
    np.testing.assert_array_equal(region.related_pairs, whole.related_pairs)
