"""Models of other kernels, and of several, against the float64 definitions."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest

from distgen import KNN, Cohort, DistgenError, Runtime, load, plan_run
from distgen.data.genotypes import genotypes_from_array
from distgen.kernels.recipe import Room
from tests import reference, reference_kernels
from tests.studies import refused, run, study

TEST = np.arange(0, 400, 5)
TRAIN = np.delete(np.arange(400), TEST)
SPANS = {"a": slice(0, 500), "b": slice(400, 900), "ungrouped": slice(900, None)}


@cache
def calls():
    data = study()
    kept = reference_kernels.usable(data.dosages)
    return data, data.dosages[:, kept], data.genotypes.variants[kept].reset_index(drop=True)


def groups():
    return pd.concat(calls()[2][["id"]][SPANS[name]].assign(group=name) for name in "ab")


def weights():
    return np.random.default_rng(1).exponential(size=len(calls()[2]))


def model_and_terms(dosages, degree, kinds="product", *, grouped=False, weighted=False, **options):
    """The estimator's options, and its terms among these people at the study's frequencies."""
    p, w = np.nanmean(calls()[1], axis=0) / 2, weights() if weighted else np.ones(dosages.shape[1])
    kernels = [
        reference_kernels.kernel(dosages[:, span], kind, p=p[span], weights=w[span], **options)
        for kind in kinds.split(",")
        for span in (SPANS.values() if grouped else [slice(None)])
    ]
    tables = {"groups": groups()} if grouped else {}
    tables |= {"weights": calls()[2][["id"]].assign(weight=w)} if weighted else {}
    return {"degree": degree, "kernel": kinds, **tables, **options}, reference_kernels.terms(kernels, degree)


def trait_of(h):
    data = calls()[0]
    theta = [1 / (term.diagonal().mean() - term.mean()) for term in h]
    return reference_kernels.draw(theta, h) + data.design @ [-90, 0.05, 1]


MODELS = [
    {"degree": 1, "grouped": True},
    {"degree": 1, "grouped": True, "weighted": True, "coding": "centered"},
    {"degree": 2, "grouped": True},
    {"degree": 2, "kinds": "product,dominance"},
    {"degree": 1, "kinds": "ibs,dominance", "missing": "pairwise"},
    {"degree": 2, "kinds": "ibs"},
    {"degree": 2, "kinds": "gaussian", "bandwidth": 0.5},
    {"degree": 1, "kinds": "gaussian", "missing": "pairwise"},
    {"degree": 2, "kinds": "polynomial,dominance", "offset": 0.5},
    {"degree": 2, "coding": "raw"},
]


@pytest.mark.parametrize("choice", MODELS, ids=str)
def test_components_heritability_and_predictions(choice):
    data, dosages, _ = calls()
    options, h = model_and_terms(dosages, **choice)
    trait = trait_of(h)
    cohort, group = (
        data.cohort(trait, covariates=True),
        (reference_kernels.blocks(h, TRAIN), data.design[TRAIN], trait[TRAIN]),
    )
    model = KNN(**options, precision="full").fit(cohort[TRAIN])
    table = model.components_
    theta = table["variance"].to_numpy()
    # REML's maximum within the bounds: the score vanishes, or pushes a component of zero downwards.
    f, u = reference.equations(theta + 1e-6 * (np.arange(len(h)) == len(h) - 1), *group)
    scores = (u - f @ theta) / np.sqrt(2 * f.diagonal())
    assert np.where(theta > 0, np.abs(scores), scores).max() < 2e-3
    errors = np.sqrt(np.linalg.inv(reference.average_information(theta, *group)).diagonal())
    np.testing.assert_allclose(table["se"], errors, rtol=0.01)
    shares = theta * [term.diagonal().mean() - term.mean() for term in group[0]]
    counted = table.reindex(columns=["additive_fraction"]).iloc[:, 0].fillna(1).to_numpy()
    assert model.heritability_["estimate"] == pytest.approx(
        (shares * counted)[table["degree"] == 1].sum() / shares.sum(), abs=1e-5
    )
    for rows in (TEST, TRAIN):
        expected = reference_kernels.blup(theta, h, data.design, trait, TRAIN, rows)
        np.testing.assert_allclose(model.predict(cohort[rows]), expected, atol=1e-3)


@pytest.mark.parametrize("method", ["minque0", "minque1"])
@pytest.mark.parametrize(
    "choice", [MODELS[3], MODELS[5], {"degree": 3, "kinds": "gaussian,dominance"}], ids=str
)
def test_one_step_estimates(choice, method):
    data, dosages, _ = calls()
    options, h = model_and_terms(dosages, **choice)
    trait, prior = trait_of(h), np.eye(len(h))[-1] if method == "minque0" else np.ones(len(h))
    found = (
        KNN(**options, method=method, constrained=False).fit(data.cohort(trait, covariates=True)).components_
    )
    expected = np.linalg.solve(*reference.equations(prior, h, data.design, trait))
    assert ((found["variance"] - expected).abs() < 2e-3 * found["se"]).all()


@pytest.mark.parametrize(
    ("choice", "method", "free"),
    [(MODELS[0], method, free) for method in ("iterated", "minque0", "minque1") for free in (False, True)]
    + [(MODELS[1], "iterated", True), ({"degree": 1, "weighted": True}, "iterated", True)]
    + [(MODELS[3], "iterated", False), (MODELS[5], "iterated", False), (MODELS[5], "minque0", False)],
    ids=str,
)
def test_the_fast_fit_agrees_with_the_exact_one(monkeypatch, choice, method, free):
    monkeypatch.setattr("distgen.knn.fitting.matrix_free_is_cheaper", lambda *_: free)
    data, dosages, _ = calls()
    options, h = model_and_terms(dosages, **choice)
    trait = trait_of(h)
    cohort = data.cohort(trait, covariates=True)
    fast, exact = (
        KNN(**options, method=method, precision=name).fit(cohort[TRAIN]) for name in ("fast", "full")
    )
    assert fast.summary_["solver"]["kernel"] == ("matrix-free" if free else "tiles")
    found, expected = fast.components_, exact.components_
    limit = 4 * found["monte_carlo_error"] + 0.02 * expected["se"]
    assert ((found["variance"] - expected["variance"]).abs() <= limit).all()
    if method == "iterated":  # these follow the estimates, and so are compared at the same ones
        group = reference_kernels.blocks(h, TRAIN), data.design[TRAIN], trait[TRAIN]
        information = reference.average_information(found["variance"].to_numpy(), *group)
        np.testing.assert_allclose(found["se"], np.sqrt(np.linalg.inv(information).diagonal()), rtol=0.05)
    else:
        np.testing.assert_allclose(found["se"], expected["se"], rtol=0.15)
    predicted = reference_kernels.blup(
        found["variance"].to_numpy(), h, data.design, trait, TRAIN, np.arange(400)
    )
    np.testing.assert_allclose(fast.predict(cohort[TRAIN]), predicted[TRAIN], atol=1e-2)
    np.testing.assert_allclose(fast.predict(cohort[TEST]), predicted[TEST], atol=1e-2)


@pytest.mark.parametrize("choice", MODELS[1:], ids=str)
def test_a_saved_model_predicts_people_with_swapped_and_absent_variants(tmp_path, choice):
    data, dosages, variants = calls()
    random = np.random.default_rng(0)
    present, swapped = np.arange(len(variants)) % 10 > 0, random.random(len(variants)) < 0.5
    gapped = dosages.copy()
    gapped[np.ix_(TEST, ~present)] = np.nan
    options, h = model_and_terms(gapped, **choice)
    trait = trait_of(model_and_terms(dosages, **choice)[1])
    KNN(**options).fit(Cohort(data.write(tmp_path / "g", trait))[TRAIN]).save(tmp_path / "model")

    table, order = variants.copy(), random.permutation(np.flatnonzero(present))
    table.loc[swapped, ["ref", "alt"]] = table.loc[swapped, ["alt", "ref"]].to_numpy()
    new = np.nan_to_num(np.where(swapped, 2 - dosages, dosages)[TEST].T, nan=-1).astype(np.int8)
    model = load(tmp_path / "model")
    found = model.predict(
        Cohort(genotypes_from_array(new[order], variants=table.iloc[order].reset_index(drop=True)))
    )
    expected = reference_kernels.blup(
        model.components_["variance"].to_numpy(), h, np.ones((400, 1)), trait, TRAIN, TEST
    )
    np.testing.assert_allclose(found, expected, atol=2e-3)


def test_a_new_persons_car_value_is_their_conditional_mean(tmp_path):
    data, dosages, _ = calls()
    p = np.nanmean(dosages, axis=0) / 2
    kernel, whole = reference_kernels.kernel(dosages[TRAIN], "car", p=p, gamma=0.9), np.zeros((400, 400))
    similar = reference_kernels.kernel(dosages, "ibs")[np.ix_(TEST, TRAIN)]
    whole[np.ix_(TRAIN, TRAIN)], whole[np.ix_(TEST, TRAIN)] = (
        kernel,
        0.9 * similar @ kernel / similar.sum(1)[:, None],
    )
    trait = data.draw([0.9, 0.1])
    cohort = Cohort(data.write(tmp_path / "g", trait))
    KNN(1, kernel="car", gamma=0.9).fit(cohort[TRAIN]).save(tmp_path / "model")
    model = load(tmp_path / "model")
    theta, rows = model.components_["variance"].to_numpy(), np.arange(400)
    assert theta[0] > 0
    expected = reference_kernels.blup(theta, [whole, None], np.ones((400, 1)), trait, TRAIN, rows)
    np.testing.assert_allclose(model.predict(cohort), expected, atol=1e-4)


def test_spilled_stacks_give_the_same_fit(monkeypatch, tmp_path):
    data, dosages, _ = calls()
    options, h = model_and_terms(dosages, 2, "product,dominance")
    cohort = data.cohort(trait_of(h))
    expected = KNN(**options, precision="fast").fit(cohort[TRAIN])
    monkeypatch.setattr(Room, "of", lambda _, n_tiles, **__: Room(computed=1, kept=1))
    with Runtime(scratch=tmp_path):
        model = KNN(**options, precision="fast").fit(cohort[TRAIN])
    assert model.summary_["solver"]["tiles_spilled"] == 2
    assert model.components_.equals(expected.components_)


@pytest.fixture
def files(tmp_path):
    """Two kernels, the second shuffled and without three people, beside a fileset and a table of the trait."""
    data, dosages, _ = calls()
    kernels = [reference_kernels.kernel(dosages, kind) for kind in ("ibs", "dominance")]
    order = np.random.default_rng(0).permutation(np.arange(3, 400))
    reference.write_grm(tmp_path / "ibs", kernels[0], data.genotypes.samples)
    reference.write_grm(tmp_path / "dom", kernels[1][np.ix_(order, order)], data.genotypes.samples[order])
    trait = trait_of(reference_kernels.terms(kernels, 1))
    data.table(trait).to_csv(tmp_path / "y.csv", index=False)
    data.genotypes.samples[TRAIN].to_frame().to_csv(tmp_path / "train.csv", index=False)
    (tmp_path / "list").write_text(f"{tmp_path}/ibs\r\n\r\ndom.grm.bin\r\n")
    data.write(tmp_path / "g")
    return kernels, trait


@pytest.mark.parametrize("given", ["--grm ibs --grm dom", "--mgrm list", "g --grm dom"])
def test_files_lists_and_a_mixture_with_genotypes(tmp_path, files, given):
    (kernels, trait), kept = files, np.arange(3, 400)
    words = [word if word.startswith("-") else tmp_path / word for word in given.split()]
    pd.DataFrame(
        {"set": np.where(np.isin(range(400), TEST), "test", "train")}, study().genotypes.samples
    ).to_csv(tmp_path / "split")
    run(
        "knn", *words, "--pheno", tmp_path / "y.csv", "--split", tmp_path / "split", "--out", tmp_path / "run"
    )
    run("predict", tmp_path / "run", *words, "--out", tmp_path / "new")
    summary, first = json.loads((tmp_path / "run/summary.json").read_text()), "ibs"
    if given.startswith("g"):
        first, p = "K", np.nanmean(calls()[1][kept], axis=0) / 2
        kernels[0] = reference_kernels.kernel(calls()[1][:, p > 0], p=p[p > 0])
    names = [first, "dom", f"{first}∘{first}", f"{first}∘dom", "dom∘dom", "residual"]
    assert [item["name"] for item in summary["components"]] == names
    assert summary["samples_left_out"] == {f"not in {tmp_path}/dom.grm.id": 3}
    h, theta = reference_kernels.terms(kernels, 2), [item["variance"] for item in summary["components"]]
    expected = reference_kernels.blup(theta, h, np.ones((400, 1)), trait, np.intersect1d(TRAIN, kept), kept)
    for folder in ("run", "new"):
        found = pd.read_csv(tmp_path / folder / "predictions.tsv", sep="\t")["predicted"]
        np.testing.assert_allclose(found, expected, atol=2e-3)


def test_files_in_another_order_or_number_are_refused_at_prediction(tmp_path, files):
    prefixes = [tmp_path / "ibs", tmp_path / "dom"]
    model = KNN(1).fit(Cohort(grm=prefixes, pheno=tmp_path / "y.csv"))
    with pytest.raises(DistgenError, match="dom is given in the place of ibs, and looks like dom"):
        model.predict(Cohort(grm=prefixes[::-1]))
    with pytest.raises(DistgenError, match="kernels from files are: ibs, dom"):
        model.predict(Cohort(grm=prefixes[0]))


@pytest.mark.parametrize("precision", ["fast", "full"])
def test_duplicate_and_collinear_kernels_are_refused_by_name(monkeypatch, tmp_path, files, precision):
    data, _, variants = calls()
    common = "--pheno", tmp_path / "y.csv", "--precision", precision, "--out", tmp_path / "run"
    reference.write_grm(tmp_path / "scaled", 3 * data.kernel + np.eye(400), data.genotypes.samples)
    assert "scaled is a duplicate of K," in refused(
        "knn", tmp_path / "g", "--grm", tmp_path / "scaled", *common
    )
    assert "ibs is given twice" in refused(
        "knn", "--grm", tmp_path / "ibs", "--mgrm", tmp_path / "list", *common
    )
    assert "identity is a duplicate of the residual" in refused(
        "knn", tmp_path / "g", "--kind", "identity", *common
    )
    assert "K∘K is collinear with K and polynomial," in refused(
        "knn", tmp_path / "g", "--kind", "product,polynomial", *common
    )

    monkeypatch.setattr("distgen.knn.fitting.matrix_free_is_cheaper", lambda *_: True)
    sets = {"left": slice(300), "other": slice(700, None), "right": slice(300, 700), "both": slice(700)}
    table = pd.concat(variants[["id"]][span].assign(group=name) for name, span in sets.items())
    with pytest.raises(DistgenError, match=r"K\[both\] is collinear with K\[left\] and K\[right\],"):
        KNN(1, groups=table, precision=precision).fit(data.cohort(files[1]))
    assert not (tmp_path / "run").exists()


def test_more_terms_than_the_data_can_carry_are_refused_before_any_kernel(monkeypatch):
    monkeypatch.delattr("distgen.kernels.product.ProductKernel.fill")
    cohort = study().cohort(study().draw([0.5, 0.5]))
    with pytest.raises(
        DistgenError, match=r"22 kernels K\[chr1\].* and K\[chr22\] give 275 terms.*at most 39.*--degree 1"
    ):
        KNN(groups="chromosome").fit(cohort)
    with pytest.raises(DistgenError, match=r"give 22 terms at --degree 1, and 99 training people"):
        plan_run(KNN(1, groups="chromosome"), cohort[:100])


@pytest.mark.parametrize("options", [{"groups": "maf"}, {"kernel": "ibs,gaussian,car"}], ids=str)
def test_the_plan_counts_every_kernel_and_reads_no_genotypes(monkeypatch, options):
    cohort = study().cohort(study().draw([0.5, 0.5]))
    monkeypatch.delattr("distgen.data.genotypes.view.Genotypes.read")
    sizes = [
        plan_run(KNN(1, **each), cohort, test=0.1).steps[1].strategy.split(", ")[1] for each in ({}, options)
    ]
    assert sizes == ["433.12 kiB", "2.96 MiB" if "groups" in options else "1.27 MiB"]
