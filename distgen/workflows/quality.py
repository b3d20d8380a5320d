"""`distgen qc`: statistics of people and variants, and lists of those that pass."""

from contextlib import nullcontext
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from distgen.data.cohort import Cohort
from distgen.data.filters import Sieve, location_of
from distgen.data.genotypes import Genotypes
from distgen.data.quality.pruning import Window, prune_linked
from distgen.data.quality.statistics import Statistics
from distgen.data.relatives import THRESHOLD, related_pairs, unrelated
from distgen.data.tables import write_table
from distgen.data.variant_names import PLINK_OPTION, Naming
from distgen.errors import DistgenError
from distgen.report.quality import describe_quality, distributions, quality_sections
from distgen.report.rendering import render_page
from distgen.runtime import current_runtime
from distgen.runtime.outputs import Location, staged_folder
from distgen.workflows.records import Record

_FILES = (
    *("summary.json", "report.html", "excluded.tsv", "samples.tsv", "variants.tsv", "relatives.tsv"),
    *("keep.txt", "unrelated.txt", "extract.txt", "pruned.txt"),
)
_HWE, _UNNAMED = "out of equilibrium (--hwe)", "no name of its own"
_SUSPECT_HWE_SHARE = 0.05
# With fewer variants, some of the very many unrelated pairs pass for cousins.
_FEWEST_FOR_KINSHIP = 10_000


@dataclass(frozen=True)
class Quality:
    """What `qc` found.

    Attributes:
        samples: A row for each person, as in samples.tsv. `failed` says why, or is missing if they passed.
        variants: The same for each variant, as in variants.tsv.
        relatives: Each pair of relatives among those who passed, if they were looked for.
        summary: What `summary.json` holds.
    """

    samples: pd.DataFrame
    variants: pd.DataFrame
    relatives: pd.DataFrame | None
    summary: dict[str, Any]

    @property
    def keep(self) -> pd.MultiIndex:
        """The people who passed, for `Cohort(keep=...)`."""
        return self.samples.index[self.samples["failed"].isna()]


def qc(
    cohort: Cohort,
    out: Location | None = None,
    *,
    mind: float = 0.05,
    geno: float = 0.05,
    hwe: float = 1e-6,
    maf: float = 0.01,
    prune: bool = False,
    window: str | int = "500kb",
    r2: float = 0.2,
    relatives: bool = False,
    kinship: float = THRESHOLD,
    overwrite: bool = False,
    command: str | None = None,
) -> Quality:
    """Judge the people first, and then the variants among the people who passed, as PLINK does.

    Args:
        cohort: The people and variants. It needs no trait.
        out: A folder for the tables, the lists for `--keep` and `--extract`, and the report.
        mind: A person fails with more than this share of missing calls.
        geno: So does a variant.
        hwe: A variant fails with a p-value below this in the exact test of Hardy-Weinberg equilibrium.
        maf: A variant fails with a minor allele frequency below this.
        prune: Also choose autosomal variants that passed, of which no two in a `window` have an r² above `r2`.
        window: A length, such as "500kb", or a count of variants.
        relatives: Also find the pairs above `kinship` (KING-robust), and a large set of people without any.
        overwrite: Whether to replace an earlier folder.
        command: How the run was started, for the summary.

    Example:
        >>> import distgen as dg
        >>> dg.qc(dg.Cohort("cohort"), "checked", prune=True).variants  # doctest: +SKIP
    """
    options: dict[str, Any] = {"mind": mind, "geno": geno, "hwe": hwe, "maf": maf}
    _check_limits(**options, r2=r2, kinship=kinship)
    options |= ({"window": window, "r2": r2} if prune else {}) | ({"kinship": kinship} if relatives else {})
    span, genotypes = Window.parse(window), cohort.listed_genotypes
    if genotypes is None:
        raise DistgenError("qc reads genotypes, not --grm or --features. Give genotypes.")
    staged = nullcontext() if out is None else staged_folder(out, owns=_FILES, overwrite=overwrite)
    with staged as folder, current_runtime().timing() as seconds:
        record, statistics = Record(seconds, command), Statistics(genotypes)
        samples, people = statistics.samples(), Sieve(len(cohort))
        people.drop(samples["missing_rate"].to_numpy() > mind, "too many missing calls (--mind)")
        remedy = "Raise --mind, or --exclude the variants that few people have calls for."
        passed = people.require_some("person", location_of(genotypes), remedy)
        variants = statistics.variants(people.kept)
        sieve = _judge_variants(variants, geno=geno, hwe=hwe, maf=maf)
        sieve.require_some("variant", location_of(genotypes), "Relax --geno, --hwe or --maf.")

        lists, pairs = {"extract": sieve.kept.copy()}, None
        varies = (variants[["hom_ref", "het", "hom_alt"]] > 0).sum(axis=1).to_numpy() > 1
        informative = np.flatnonzero(sieve.kept & statistics.autosomal & varies)
        if (prune or relatives) and not len(informative):
            raise DistgenError(
                f"--prune and --relatives need autosomal variants, and none of {location_of(genotypes)} passed. "
                "Leave them out."
            )
        clean = genotypes.select(samples=passed, variants=informative)
        if prune:
            lists["pruned"] = np.zeros(len(variants), bool)
            lists["pruned"][informative] = prune_linked(
                clean, variants["maf"].to_numpy()[informative], span, r2
            )
        naming, lists = _name(genotypes, lists)
        sieve.drop(~lists["extract"][genotypes.source_rows], _UNNAMED)
        samples["failed"], variants["failed"] = _reasons(people), _reasons(sieve)
        if prune:
            variants["in_pruned"] = lists["pruned"][genotypes.source_rows]
        if relatives:
            pairs = related_pairs(clean, kinship)
            chosen = passed[unrelated(pairs, samples["missing_rate"].to_numpy()[passed])]
            samples["in_unrelated"] = np.isin(np.arange(len(samples)), chosen)
            pairs = _with_ids(pairs, clean.samples)

        provenance, notes = cohort.provenance(listed=True), _notes(statistics, sieve, naming)
        if relatives and clean.n_variants < _FEWEST_FOR_KINSHIP:
            notes.append(
                f"Kinship rests on only {clean.n_variants:,} variants, so some relatives may be chance."
            )
        summary = {
            "samples": len(passed),
            "variants": int(sieve.kept.sum()),
            "pruned_variants": int(variants["in_pruned"].sum()) if prune else None,
            "unrelated_samples": int(samples["in_unrelated"].sum()) if relatives else None,
            "variant_names": "place" if naming.by_place else "id",
            "distributions": distributions(samples, variants, pairs),
            "samples_left_out": provenance["samples_left_out"] | people.counts,
            "variants_left_out": provenance["variants_left_out"] | sieve.counts,
            "inputs": [record.source(genotypes), *provenance["inputs"]],
            "notes": [*provenance.get("notes", []), *notes],
            "options": options,
            **record.software(),
        }
        found = Quality(samples, variants, pairs, summary)
        if folder:
            _write(folder, found, cohort.excluded)
            for name, listed in lists.items():
                (folder / f"{name}.txt").write_text(naming.text(listed), encoding="utf-8")
        record.close(summary, folder)
    return found


def _check_limits(**limits: float) -> None:
    for name, value in limits.items():
        most = 0.5 if name in ("maf", "kinship") else 1
        if not isinstance(value, Real) or not 0 <= float(value) <= most:
            raise DistgenError(f"--{name} must lie between 0 and {most}, not {value!r}. For 5%, give 0.05.")


def _judge_variants(variants: pd.DataFrame, *, geno: float, hwe: float, maf: float) -> Sieve:
    sieve = Sieve(len(variants))
    sieve.drop(variants["position"].to_numpy() < 0, "negative position")
    sieve.drop(variants["missing_rate"].to_numpy() > geno, "too many missing calls (--geno)")
    sieve.drop(variants["maf"].isna().to_numpy(), "never called")
    sieve.drop(variants["hwe_p"].to_numpy() < hwe, _HWE)
    sieve.drop(variants["maf"].to_numpy() < maf, "too rare (--maf)")
    return sieve


def _name(
    genotypes: Genotypes, lists: dict[str, NDArray[np.bool_]]
) -> tuple[Naming, dict[str, NDArray[np.bool_]]]:
    """The lists among all the source's variants, since a name must not bring back one that a filter left out."""
    spread = {name: np.zeros(genotypes.source.n_variants, bool) for name in lists}
    for name, chosen in lists.items():
        spread[name][genotypes.source_rows] = chosen
    naming = Naming.choose(genotypes.source.variants, list(spread.values()))
    return naming, {name: naming.can_list(chosen) for name, chosen in spread.items()}


def _reasons(sieve: Sieve) -> pd.Categorical:
    codes = np.full(len(sieve.kept), -1)
    for code, rows in enumerate(sieve.left_out.values()):
        codes[rows] = code
    return pd.Categorical.from_codes(codes, pd.Index(list(sieve.left_out), dtype=str))


def _with_ids(pairs: pd.DataFrame, samples: pd.MultiIndex) -> pd.DataFrame:
    sides = [
        samples[pairs[side]].to_frame(index=False).add_suffix(str(number))
        for number, side in enumerate(("first", "second"), 1)
    ]
    return pd.concat([*sides, pairs["kinship"]], axis=1)


def _notes(statistics: Statistics, sieve: Sieve, naming: Naming) -> list[str]:
    notes, sexes = [], statistics.sexes
    if sieve.counts.get(_HWE, 0) > _SUSPECT_HWE_SHARE * len(sieve.kept):
        notes.append(
            "So many variants out of equilibrium suggest several populations or inbreeding rather than faulty "
            "calls. Run qc within each population (--keep), or lower --hwe."
        )
    if naming.by_place:
        notes.append(
            "IDs do not tell the variants apart, so the lists name them as CHROMOSOME:POSITION:REF:ALT. distgen "
            f"reads that. Give PLINK 2 {PLINK_OPTION} as well."
        )
    if _UNNAMED in sieve.counts:
        notes.append(
            "A variant with no name of its own passed, and a list cannot tell it from one that did not."
        )
    if not statistics.has_sex_chromosomes:
        return notes
    if count := int(np.count_nonzero((sexes.recorded == 0) & (sexes.inferred > 0))):
        notes.append(f"The sex of {count:,} people is not recorded, and was inferred from their calls.")
    if count := int(np.count_nonzero(sexes.copies == 0)):
        notes.append(
            f"The sex of {count:,} people is unknown. They count neither on Y nor in the test of equilibrium on X."
        )
    if count := int(sexes.discordant.sum()):
        notes.append(
            f"The calls of {count:,} people contradict their recorded sex, which was used. See samples.tsv: "
            "their samples may have been swapped."
        )
    return notes


def _write(folder: Path, found: Quality, excluded: pd.DataFrame) -> None:
    samples, summary = found.samples.reset_index(), found.summary
    failed = samples.loc[samples["failed"].notna(), ["FID", "IID", "failed"]]
    tables = {
        "samples.tsv": samples,
        "variants.tsv": found.variants,
        "keep.txt": samples.loc[samples["failed"].isna(), ["FID", "IID"]],
        "excluded.tsv": pd.concat([excluded, failed.set_axis(excluded.columns, axis=1).astype(str)]),
    }
    if found.relatives is not None:
        tables["relatives.tsv"] = found.relatives
        tables["unrelated.txt"] = samples.loc[samples["in_unrelated"], ["FID", "IID"]]
    current_runtime().map(lambda name: write_table(tables[name], folder / name), tables)
    render_page(
        folder / "report.html",
        "Quality control",
        describe_quality(summary),
        summary,
        quality_sections(summary),
    )
