"""What the functional and the plain network share: regions, imputation, outputs and effects."""

import os
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from itertools import pairwise
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from distgen.data.cohort import Cohort
from distgen.data.regions import Region, gene_regions, locate_regions, occupied, parse_regions, rows_of
from distgen.data.tables import TableSource, without_credentials
from distgen.data.values import names_in
from distgen.errors import DistgenError, require_choice, require_whole
from distgen.kernels.operator import Array
from distgen.model.inputs import Inputs
from distgen.model.saved import SavedModel
from distgen.nets.batches import ArrayBatches, Batches, Examples
from distgen.nets.functional.any_trait import AnyTraitNetwork
from distgen.nets.functional.convex import solve
from distgen.nets.functional.effects import readouts, slopes_of
from distgen.nets.functional.imputation import Neighbours
from distgen.nets.functional.network import ACTIVATIONS, DenseNetwork, Penalty, Side
from distgen.nets.network import Network
from distgen.nets.outcomes import Baseline
from distgen.nets.planning import Sketch
from distgen.nets.search import Candidate
from distgen.nets.trainer import Training
from distgen.ops.packed import unpack
from distgen.runtime import current_runtime
from distgen.runtime.outputs import Location
from distgen.runtime.plan import FLOAT32_MULTIPLY_ADDS

Floats = NDArray[np.float32]
# Calls are expanded this many at a time.
_PART = 1 << 24
# Weights start at the inverse of the inputs' SD. Where hardly any training person carries a variant, that would
# give a new carrier a wild prediction.
_LEAST_VARIANCE = 0.01


class RegionNetwork(AnyTraitNetwork):
    """A dense network on the centred minor-allele counts of some regions.

    Attributes:
        regions_: Their `rows` are those of `inputs_.variants`.
    """

    written_tables: ClassVar[tuple[str, ...]] = ("importance",)

    region: str | Sequence[str] | None
    gene: str | Sequence[str] | None
    genes: TableSource | None
    flank: int | str | None
    layers: int | str | Sequence[int]
    activation: str
    impute: str

    regions_: list[Region]

    def narrow(self, cohort: Cohort) -> Cohort:
        """The cohort with only the variants of this model's regions, so that no others are read."""
        return cohort.with_variants(rows_of(self._locate(cohort, listed=True)))

    def tables(self) -> dict[str, pd.DataFrame]:
        """`importance` has each variant's effect. An FNN's `effects` has the effect function along each region."""
        self._require_fitted()
        return self._tables

    def options(self) -> dict[str, Any]:
        options = super().options() | {"layers": self._widths}
        if self.genes is not None:
            is_path = isinstance(self.genes, str | os.PathLike)
            options["genes"] = without_credentials(str(self.genes)) if is_path else "a table"
        return options

    @property
    def _widths(self) -> list[int]:
        given = [str(self.layers)] if isinstance(self.layers, Integral) else names_in(self.layers)
        if given in (["0"], ["none"]):
            return []
        if not all(width.isdecimal() and 2 <= int(width) <= 4096 for width in given):
            raise DistgenError(
                f"--layers cannot be {self.layers!r}. Give sizes from 2 to 4096, as in 100,50, or 0 for a linear model."
            )
        return list(map(int, given))

    def _check_options(self) -> None:
        super()._check_options()
        require_choice("--activation", self.activation, ACTIVATIONS)
        require_choice("--impute", self.impute, ("neighbours", "mean"))
        require_whole("layers", len(self._widths), 0)

    def _locate(self, cohort: Cohort, *, listed: bool = False) -> list[Region]:
        genotypes = cohort.listed_genotypes if listed else cohort.genotypes
        if genotypes is None:
            raise DistgenError(f"{self.kind} reads genotypes, not --grm or --features. Give genotypes.")
        if bool(names_in(self.gene)) != (self.genes is not None):
            raise DistgenError(
                "--gene NAME picks genes from the file --genes. Give both, or use fnn --scan for all."
            )
        variants, table = genotypes.variants, parse_regions(self.region)
        if self.genes is not None:
            # `narrow` leaves its genes for the fit that follows, since a gene file can be large.
            key = repr((id(self.genes), self.gene, cohort.build))
            genes = getattr(self, "_genes_read", {}).get(key)
            genes = gene_regions(self.genes, self.gene, build=cohort.build) if genes is None else genes
            self._genes_read, table = {key: genes} if listed else {}, pd.concat([table, genes])
        if table.empty:
            table = parse_regions(list(variants["chromosome"].unique()))
        return occupied(locate_regions(table, variants, self.flank), variants, sieved=not listed)

    def _sketch(self, training: Cohort) -> Sketch:
        return self._sketch_of([len(region.rows) for region in self._locate(training, listed=True)])

    def _sketch_of(self, sizes: list[int]) -> Sketch:
        """`_sketch` for regions of this many variants."""
        n_inputs, n_candidates = self._planned(sizes)
        return Sketch(
            inputs=sum(sizes),
            sample_bytes=3 * sum(sizes) + 8 * n_inputs,
            spills=False,
            candidates=n_candidates,
            weights=sum((reads + 1) * writes for reads, writes in pairwise([n_inputs, *self._widths, 1])),
            nodes=sum(self._widths),
            # Products as small as these run at a third of the rate of large ones.
            rate=FLOAT32_MULTIPLY_ADDS / 3,
        )

    def _prepare(self, training: Cohort) -> Inputs:
        regions = self._locate(training)
        used = rows_of(regions)
        place = pd.Index(used).get_indexer
        self.regions_ = [Region(r.name, r.chromosome, r.start, r.end, place(r.rows)) for r in regions]
        self.inputs_ = Inputs.fit(training, used, self._fit_layout(training))
        self._set_up()
        current_runtime().require_memory(
            len(training) * (3 * len(used) + 8 * len(self._input_side().roughness)),
            f"{self.kind} on {len(used):,} variants",
            "Choose a smaller --region, or use gennet or knn for a whole genome.",
        )
        sample = next(self._centred(training, "position", {}))
        self._neighbours = (
            Neighbours.fit(sample) if self.impute == "neighbours" else Neighbours.ignored(len(used))
        )
        self._spreads = np.nan_to_num(sample).std(axis=1, dtype=float)
        self._variances = self._coded(self._neighbours.fill(sample, self._means)).var(axis=0, dtype=float)
        self._variances += max(0, _LEAST_VARIANCE - self._variances.sum()) / len(self._variances)
        self._penalties = self._penalties_for(len(training))
        return self.inputs_

    @property
    def _variants(self) -> pd.DataFrame:
        assert self.inputs_.variants is not None
        return self.inputs_.variants

    @property
    def _alt_is_major(self) -> NDArray[np.bool_]:
        return self._variants["frequency"].to_numpy() > 0.5

    @property
    def _means(self) -> Array:
        frequencies = self._variants["frequency"].to_numpy()
        return 2 * np.minimum(frequencies, 1 - frequencies)

    def _centred(self, people: Cohort, match: str, counts: dict[str, int]) -> Iterator[Floats]:
        """Centred minor-allele counts (variants × people), in parts, with NaN for a missing or absent call."""
        genotypes, matched = self.inputs_.find(people, match)
        counts |= matched.counts
        present = np.flatnonzero(matched.index >= 0)
        packed = genotypes.select(variants=matched.index[present]).read(0, len(present))
        flipped, means = (matched.swapped != self._alt_is_major)[present, None], self._means[present, None]
        levels = (np.where(flipped, [2, 1, 0, np.nan], [0, 1, 2, np.nan]) - means).astype(np.float32)
        step = 4 * max(1024, _PART // (4 * len(matched.index)))
        for start in range(0, len(people), step):
            calls = unpack(packed[:, start // 4 : (start + step) // 4], min(step, len(people) - start))
            centred = np.full((len(matched.index), calls.shape[1]), np.nan, np.float32)
            centred[present] = np.take_along_axis(levels, calls, axis=1)
            yield centred

    def _batches(self, people: Cohort, match: str, device: str) -> tuple[Batches, dict[str, int]]:
        counts: dict[str, int] = {}
        parts = [
            self._coded(self._neighbours.fill(part, self._means))
            for part in self._centred(people, match, counts)
        ]
        batches = ArrayBatches(np.concatenate(parts))
        if layout := self.inputs_.layout:
            batches.reading_size = max(64, (1 << 18) // len(layout.mean))
        return batches.to(device), counts

    def _candidates(self, n_samples: int) -> list[Candidate]:
        return [Candidate(self.lr or 0.005, penalty.tuned) for penalty in self._penalties]

    def _build(self, baseline: Baseline) -> Network:
        sides = [
            self._input_side(),
            *map(self._hidden_side, self._widths),
            self._output_side(),
        ]
        return DenseNetwork(
            sides, self._variances, baseline, self._penalties, activation=self.activation, seed=self.seed
        )

    def _n_workers(self) -> int:
        return super()._n_workers() if self._widths else 0

    def _device(self) -> str:
        return super()._device() if self._widths else "cpu"

    def _train(
        self,
        candidates: list[Candidate],
        training: Examples,
        validation: Examples,
        checkpoints: Location | None,
    ) -> Training:
        if self._widths:
            return super()._train(candidates, training, validation, checkpoints)
        return solve(self.network_, candidates, training, validation, self.outcome_.loss)

    def _describe(self, training: Examples) -> dict[str, Any]:
        names, directions = readouts(self.inputs_, self.outcome_)
        # The units go on last, since the squares of very large or small ones lie outside float32.
        units = np.linalg.norm(directions, axis=1, keepdims=True)
        slopes = slopes_of(self.network_, training, directions / units)
        by_variant = self._by_variant(slopes)
        effects = by_variant.mean(axis=1, dtype=float) * units
        importance = np.sqrt(np.square(by_variant).mean(axis=1).sum(axis=0)) * self._spreads
        columns = [f"effect_{name}" for name in names] if len(names) > 1 else ["effect"]
        variants = self._variants
        table = pd.DataFrame(
            {"layer": "variant", "name": variants["id"], "importance": importance / (importance.sum() or 1)}
        )
        table[["chromosome", "position", "alt"]] = variants[["chromosome", "position", "alt"]]
        by_alt = pd.DataFrame(effects.T * np.where(self._alt_is_major, -1, 1)[:, None] + 0.0, columns=columns)
        self._tables = {"importance": table.join(by_alt), **self._more_tables(names, units, slopes)}
        positions = variants["position"].to_numpy()
        regions = [
            {
                "name": region.name,
                "chromosome": region.chromosome,
                "first": int(positions[region.rows[0]]),
                "last": int(positions[region.rows[-1]]),
                "variants": len(region.rows),
            }
            for region in self.regions_
        ]
        return {"variants": len(variants), "regions": regions}

    def _more_tables(self, names: list[str], units: Array, slopes: Array) -> dict[str, pd.DataFrame]:
        return {}

    def _save(self, saved: SavedModel) -> None:
        saved.values["regions"] = [vars(region) | {"rows": region.rows.tolist()} for region in self.regions_]
        saved.arrays |= {"neighbours": self._neighbours.slopes, "spreads": self._spreads}
        saved.tables |= self._tables
        super()._save(saved)

    def _restore(self, saved: SavedModel, training: Location | None) -> None:
        self.regions_ = [
            Region(**item | {"rows": np.array(item["rows"])}) for item in saved.values["regions"]
        ]
        self._neighbours, self._spreads = Neighbours(saved.arrays["neighbours"]), saved.arrays["spreads"]
        self._tables = {name: table for name, table in saved.tables.items() if name != "variants"}
        self._set_up()
        # These shape only the scales, which the saved ones replace.
        self._variances, self._penalties = np.ones(len(self._input_side().roughness)), [Penalty(1, 1, 1)]
        super()._restore(saved, training)

    def _set_up(self) -> None:
        """Derive from `regions_` and `inputs_` what `_coded` needs."""

    @abstractmethod
    def _planned(self, sizes: list[int]) -> tuple[int, int]:
        """About how many inputs and candidates it has for regions of this many variants."""

    @abstractmethod
    def _coded(self, centred: Floats) -> Floats:
        """People × inputs, from imputed counts (variants × people)."""

    @abstractmethod
    def _by_variant(self, slopes: Array) -> Array:
        """From slopes along the inputs, on the last axis, to slopes along each variant's count."""

    @abstractmethod
    def _input_side(self) -> Side: ...

    @abstractmethod
    def _hidden_side(self, width: int) -> Side: ...

    @abstractmethod
    def _penalties_for(self, n_samples: int) -> list[Penalty]:
        """One for each candidate."""


def strengths_in(option: str, given: Any) -> list[float]:
    """An option that takes one or several numbers above 0."""
    try:
        values = [float(given)] if isinstance(given, Real) else list(map(float, names_in(given)))
    except ValueError:
        values = [0.0]
    if not all(1e-30 <= value <= 1e6 for value in values):
        raise DistgenError(
            f"{option} cannot be {given!r}. Give a number above 0, or several, as in 1e-8,1e-6."
        )
    return list(dict.fromkeys(values))
