"""Each kind of kernel, as `distgen kernel` writes it, against its float64 definition."""

import numpy as np
import pandas as pd
import pytest

from distgen import Cohort, DistgenError, write_kernel
from distgen.ops.int8 import int8_is_usable
from tests import reference, reference_kernels
from tests.studies import refused, run, study

KERNELS = [
    {"coding": "centered"},
    {"coding": "raw"},
    {"kind": "polynomial"},
    {"kind": "polynomial", "offset": 0.3, "power": 3, "coding": "raw"},
    {"kind": "gaussian"},
    {"kind": "gaussian", "bandwidth": 0.4, "coding": "centered"},
    {"kind": "ibs"},
    {"kind": "dominance"},
    {"kind": "dominance", "coding": "centered"},
    {"kind": "car"},
    {"kind": "car", "gamma": 0.9},
]


def calls_of(data):
    kept = reference_kernels.usable(data.dosages)
    return data.dosages[:, kept], data.genotypes.variants[kept].reset_index(drop=True)


@pytest.fixture
def written(tmp_path):
    def write(data, **options):
        facts = write_kernel(Cohort(data.genotypes), tmp_path / "k", overwrite=True, **options)
        return reference.read_triangle(tmp_path / "k.grm.bin"), facts

    return write


@pytest.mark.parametrize("variation", ["mean", "pairwise", "weights"])
@pytest.mark.parametrize("options", [{}, *KERNELS], ids=str)
def test_each_kernel_equals_its_definition(written, options, variation):
    data = study(301, 700, missing=0.1)
    dosages, variants = calls_of(data)
    theirs = ours = options | ({"missing": "pairwise"} if variation == "pairwise" else {})
    if variation == "weights":
        weights = np.random.default_rng(0).exponential(size=len(variants))
        ours, theirs = (
            ours | {"weights": variants[["id"]].assign(weight=weights)},
            theirs | {"weights": weights},
        )
    exact = reference_kernels.kernel(dosages, **theirs)
    assert reference.relative_errors(written(data, **ours)[0], exact)[0] < 3e-6


def test_the_identity(written):
    np.testing.assert_array_equal(written(study(301, 700, missing=0.1), kind="identity")[0], np.eye(301))


@pytest.mark.parametrize(
    ("options", "share"),
    [
        ({"coding": "centered"}, 0.9),
        ({"coding": "raw"}, 0.9),
        ({"kind": "ibs"}, 1.8),
        ({"kind": "ibs", "missing": "pairwise"}, 1.8),
        ({"kind": "dominance"}, 0.2),
        ({"weights": True}, 0.5),
    ],
    ids=str,
)
def test_the_fast_product_keeps_its_contract(written, options, share):
    data = study(200, 12_000, missing=0.005)
    dosages, variants = calls_of(data)
    ours = theirs = options
    if "weights" in options:
        weights = np.random.default_rng(0).exponential(size=len(variants))
        ours, theirs = {"weights": variants[["id"]].assign(weight=weights)}, {"weights": weights}
    found, facts = written(data, precision="fast", **ours)
    largest, rms = reference.relative_errors(found, reference_kernels.kernel(dosages, **theirs))
    assert largest <= 5e-4
    assert rms <= 2e-5
    assert facts["int8_variants"] >= share * len(variants) * int8_is_usable()


def test_groups_and_kinds_give_a_file_each_and_a_list(tmp_path):
    data = study(301, 700, missing=0.1)
    dosages, variants = calls_of(data)
    minor = 0.5 - np.abs(np.nanmean(dosages, axis=0) / 2 - 0.5)
    run(
        "kernel",
        data.write(tmp_path / "g"),
        "--groups",
        "maf",
        "--kind",
        "product,ibs",
        "--out",
        tmp_path / "k",
    )
    listed = (tmp_path / "k.mgrm").read_text().split()
    assert str(tmp_path / "k.ibs.maf0.1-0.2") in listed
    counted = 0
    for prefix in listed:
        kind, bin_name = prefix.removeprefix(f"{tmp_path}/k.").split(".", 1)
        low, high = map(float, bin_name.removeprefix("maf").split("-"))
        chosen = (minor.round(12) >= low) & ((minor.round(12) < high) | (high == 0.5))
        exact = reference_kernels.kernel(dosages[:, chosen], kind)
        np.testing.assert_allclose(reference.read_triangle(f"{prefix}.grm.bin"), exact, atol=1e-5)
        assert set(np.fromfile(f"{prefix}.grm.N.bin", "<f4")) == {chosen.sum()}
        counted += chosen.sum()
    assert counted == 2 * len(variants)


@pytest.mark.parametrize("layout", ["{}\t{}\n", "{} {}\r\n", '"{}","{}"\n'])
@pytest.mark.parametrize("header", [None, ("SNP", "set")])
def test_groups_from_a_file_may_overlap_and_leave_variants_out(tmp_path, layout, header):
    data = study(301, 700, missing=0.1)
    dosages, variants = calls_of(data)
    sets = {"a/b": range(100), "007": range(50, 300), "ungrouped": range(300, len(variants))}
    rows = [(variants["id"][row], name) for name in ("a/b", "007") for row in sets[name]]
    lines = [header] * bool(header) + rows + [("rs_elsewhere", "empty"), rows[0]]
    (tmp_path / "sets").write_text("".join(layout.format(*line) for line in lines))
    done = write_kernel(Cohort(data.genotypes), tmp_path / "k", groups=tmp_path / "sets")
    assert (done["kernels"], done["inputs"][0]["matched"]) == (3, 300)
    for name, chosen in sets.items():
        found = reference.read_triangle(tmp_path / f"k.{name.replace('/', '_')}.grm.bin")
        np.testing.assert_allclose(found, reference_kernels.kernel(dosages[:, chosen]), atol=1e-5)


def test_variants_without_a_weight_are_left_out_and_counted(written):
    data = study(301, 700, missing=0.1)
    dosages, variants = calls_of(data)
    table = pd.DataFrame({"CHR": 1, "WEIGHT": [0, *[5.0] * 199], "SNP": variants["id"][:200]})
    found, facts = written(data, weights=table[::-1])
    np.testing.assert_allclose(found, reference_kernels.kernel(dosages[:, 1:200]), atol=1e-5)
    assert (facts["variants"], facts["variants_left_out"]["no weight"]) == (199, len(variants) - 199)


@pytest.mark.parametrize(
    ("option", "text", "message"),
    [
        ("--weights", "{0} 1\n{1} -2\n", "line 2, holds the weight '-2'"),
        ("--weights", "{0} 1\n{1} NA\n", "line 2, holds the weight 'NA'"),
        ("--weights", "{0} 1\n{1} 2\n{0} 3\n", "line 3, gives '{0}' a second, different weight"),
        ("--weights", "{0} 0\n", "every variant of the genotypes the weight 0"),
        ("--weights", "x 1\ny 2\n", "names no usable variant"),
        ("--weights", "{0} A 1\n", "has 3 columns"),
        ("--groups", "{0},a\n{1},\n", "line 2, gives '{1}' no group"),
        ("--groups", "{0},exon\n{1},Exon\n", "'exon', 'Exon', which differ only in letter case"),
        ("--groups", "", "has 0 columns"),
    ],
)
def test_bad_tables_are_refused(tmp_path, option, text, message):
    data = study(301, 700, missing=0.1)
    ids = calls_of(data)[1]["id"]
    (tmp_path / "table").write_text(text.format(*ids))
    error = refused("kernel", data.write(tmp_path / "g"), option, tmp_path / "table", "--out", tmp_path / "k")
    assert message.format(*ids) in error
    assert str(tmp_path / "table") in error
    assert not list(tmp_path.glob("k*"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "rbf"}, "--kind cannot be 'rbf'"),
        ({"kind": "ibs,ibs"}, "names ibs twice"),
        ({"bandwidth": 2}, "--bandwidth is for --kind gaussian, not product"),
        ({"kind": "gaussian", "bandwidth": 0}, "--bandwidth must be a number"),
        ({"kind": "car", "gamma": 1}, "--gamma must be a number between"),
        ({"kind": "dominance", "coding": "raw"}, "always centred"),
        ({"weights": "w", "missing": "pairwise"}, "cannot go with --weights"),
    ],
)
def test_bad_options_are_refused(written, options, message):
    with pytest.raises(DistgenError, match=message):
        written(study(301, 700, missing=0.1), **options)


def test_the_car_kernel_has_a_limit(written, monkeypatch):
    monkeypatch.setattr("distgen.kernels.car.MOST_SAMPLES", 300)
    with pytest.raises(DistgenError, match="all 301 people, and is limited to 300"):
        written(study(301, 700, missing=0.1), kind="car")
