"""A model's input kernels, as they were fixed on its people, and their recipes for any people."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import xxhash

from distgen.data import variant_values
from distgen.data.cohort import Cohort
from distgen.data.gcta import GctaFile
from distgen.errors import DistgenError, without_credentials
from distgen.kernels.car import mean_correlation
from distgen.kernels.gcta import GctaKernel
from distgen.kernels.operator import Array, Indices, Mask
from distgen.kernels.options import KernelOptions
from distgen.kernels.standardized import Standardized
from distgen.kernels.tiled import to_matrix

FILE = "file"

_SAMPLED_PEOPLE = 64
# A file whose mean entry is under this share of its diagonal counts as centred.
_CENTRED_SHARE = 0.1


@dataclass(frozen=True)
class Side:
    """The people of a kernel's rows or columns.

    Attributes:
        genotypes: At the model's variants, or at those numbered in `present`.
        files: Each finished kernel, with the people's rows in it.
    """

    genotypes: Standardized | None
    files: Sequence[tuple[GctaFile, Indices]] = ()
    present: Indices | None = None

    @classmethod
    def of(cls, cohort: Cohort, *, sketch: bool = False) -> Self:
        """A `sketch` reads no genotypes. It counts every listed variant, and is good for planning alone."""
        if (listed := cohort.listed_genotypes) is None:
            return cls(None, cohort.grms)
        if sketch:
            return cls(
                Standardized(listed, np.resize(np.arange(0.005, 0.5, 0.01), listed.n_variants)), cohort.grms
            )
        return cls(Standardized.of(cohort), cohort.grms)


@dataclass(frozen=True, eq=False)
class InputKernel:
    """One kernel.

    Attributes:
        kind: One of `KINDS`, or `FILE`.
        variants: Their numbers among the model's, unless it takes all.
        shift: About its mean entry. Tiles hold the kernel less this, or float32 would lose what little varies.
        gamma: Of a car kernel.
    """

    name: str
    kind: str
    group: str | None = None
    variants: Indices | None = None
    shift: float = 0.0
    gamma: float = 0.0


@dataclass(frozen=True, eq=False)
class Definitions:
    """The kernels of genotypes, and then those of files.

    Attributes:
        frequencies: Of the model's variants.
        weights: Likewise, if they have any.
        records: A description of each table that was read.
    """

    options: KernelOptions
    kernels: list[InputKernel]
    frequencies: Array
    weights: Array | None = None
    records: list[dict[str, Any]] = field(default_factory=list)

    @classmethod
    def of(cls, cohort: Cohort, options: KernelOptions, *, sketch: bool = False) -> Self:
        side = Side.of(cohort, sketch=sketch)
        if side.genotypes is not None:
            found = cls._of_genotypes(side.genotypes, options, sketch)
        elif chosen := options.chosen():
            raise DistgenError(
                f"--{chosen[0]} decides how a kernel is computed, and --grm gives a finished one. Drop it."
            )
        else:
            found = cls(options, [], np.empty(0))
        names = _file_names([file for file, _ in side.files], [kernel.name for kernel in found.kernels])
        files = [
            InputKernel(name, FILE, shift=0.0 if sketch else _mean_entry(sampled_block(*file)))
            for name, file in zip(names, side.files, strict=True)
        ]
        return replace(found, kernels=found.kernels + files)

    @classmethod
    def _of_genotypes(cls, genotypes: Standardized, options: KernelOptions, sketch: bool) -> Self:
        variants, weights, records = genotypes.genotypes.variants, None, []
        groups: dict[Any, Any] = {None: None}
        if options.weights is not None:
            weights, record = variant_values.read_weights(options.weights, variants)
            groups, records = {None: np.arange(len(variants))}, [record]
        rule = options.groups.lower() if isinstance(options.groups, str) else None
        if rule == "chromosome":
            groups = variant_values.by_chromosome(variants)
        elif rule == "maf":
            groups = variant_values.by_frequency(genotypes.frequencies)
        elif options.groups is not None:
            groups, record = variant_values.read_groups(options.groups, variants)
            records.append(record)
        if weights is not None:
            groups = {name: kept for name, rows in groups.items() if len(kept := rows[weights[rows] > 0])}
        found = cls(options, [], genotypes.frequencies, weights, records)
        for kind in options.kinds:
            for group, rows in {None: None}.items() if kind == "identity" else groups.items():
                name = ("K" if kind == "product" else kind) + ("" if group is None else f"[{group}]")
                kernel = InputKernel(name, kind, group, rows)
                gamma = options.gamma or 0.0
                if kind == "car" and options.gamma is None and not sketch:
                    gamma = _checked(mean_correlation(found.calls(kernel, Side(genotypes))[0]), name)
                found.kernels.append(replace(kernel, shift=found._expected_entry(kernel), gamma=float(gamma)))
        return found

    def __len__(self) -> int:
        return len(self.kernels)

    @property
    def names(self) -> list[str]:
        return [kernel.name for kernel in self.kernels]

    @property
    def size(self) -> int:
        """The variants of all the kernels together."""
        return sum(len(self.variants_of(kernel)) for kernel in self.kernels if kernel.kind != FILE)

    @property
    def shifts(self) -> Array:
        return np.array([kernel.shift for kernel in self.kernels])

    @property
    def additive(self) -> list[bool]:
        """Whether each kernel is Z·diag(`scales`)·Z' for standardised genotypes, and so has per-variant effects."""
        plain = self.options.missing == "mean" and self.options.coding != "raw"
        return [plain and kernel.kind == "product" for kernel in self.kernels]

    def variants_of(self, kernel: InputKernel) -> Indices:
        return np.arange(len(self.frequencies)) if kernel.variants is None else kernel.variants

    def weights_of(self, kernel: InputKernel) -> Array:
        """Its variants' weights, with a mean of 1."""
        variants = self.variants_of(kernel)
        return (
            np.ones(len(variants))
            if self.weights is None
            else self.weights[variants] / self.weights[variants].mean()
        )

    def scales(self, kernel: InputKernel) -> Array:
        """For a centred product kernel, the factor of each variant's standardised z·z'."""
        p, weights = self.frequencies[self.variants_of(kernel)], self.weights_of(kernel)
        return weights / len(p) * (1 if self.options.coding == "standardized" else 2 * p * (1 - p))

    def heritable_fraction(self, kernel: InputKernel) -> float:
        """How much of its variance is linear in the product kernel, at first order about unrelated people.

        The rest of a Gaussian or polynomial kernel is K∘K and higher powers, which among them are nearly I.
        """
        options = self.options
        if kernel.kind == "gaussian":
            rate = self.scales(kernel).sum() / options.bandwidth
            return float(rate * np.exp(-rate) / -np.expm1(-rate))
        if kernel.kind == "polynomial":
            spread, power = self.scales(kernel).sum(), options.power
            level = kernel.shift ** (1 / power)
            return float(power * level ** (power - 1) * spread / ((level + spread) ** power - level**power))
        return 1.0

    def calls(
        self, kernel: InputKernel, side: Side, chosen: Indices | None = None
    ) -> tuple[Standardized, Mask]:
        """Its variants, or those at the places `chosen` among them, and which of them the side lacks."""
        assert side.genotypes is not None
        variants = self.variants_of(kernel)[slice(None) if chosen is None else chosen]
        places = np.arange(len(self.frequencies))
        if side.present is not None:
            places[:] = -1
            places[side.present] = np.arange(len(side.present))
        places = places[variants]
        if np.array_equal(places, np.arange(side.genotypes.n_variants)):
            return side.genotypes, places < 0
        # An absent variant repeats the one before it, so that reading stays in order.
        found = np.maximum(places[np.maximum.accumulate((places >= 0) * np.arange(len(places)))], 0)
        view = side.genotypes.genotypes.select(variants=found)
        return Standardized(view, self.frequencies[variants], side.genotypes.swapped[found]), places < 0

    def provenance(self) -> dict[str, Any]:
        """What a summary says beside `Cohort.provenance`: the tables that were read, and variants with no weight."""
        found: dict[str, Any] = {"inputs": self.records} if self.records else {}
        if self.weights is not None and (unweighted := int(np.count_nonzero(self.weights == 0))):
            found |= {
                "variants": len(self.weights) - unweighted,
                "variants_left_out": {"no weight": unweighted},
            }
        return found

    def digest(self) -> str:
        """The same for equal definitions on one cohort."""
        settings = vars(self.options) | dict.fromkeys(("kind", "weights", "groups"))
        values, arrays = self.to_plain()
        described = [repr((settings, values)).encode(), *(array.tobytes() for array in arrays.values())]
        return xxhash.xxh3_128_hexdigest(b"".join(map(xxhash.xxh3_128_digest, described)))

    def to_plain(self) -> tuple[list[dict[str, Any]], dict[str, np.ndarray]]:
        """What `from_plain` needs beside the options and frequencies: plain JSON, and arrays."""
        arrays: dict[str, Any] = {f"kernel_{i}_variants": one.variants for i, one in enumerate(self.kernels)}
        arrays["variant_weights"] = self.weights
        values = [vars(kernel) | {"variants": None} for kernel in self.kernels]
        return values, {name: array for name, array in arrays.items() if array is not None}

    @classmethod
    def from_plain(
        cls,
        options: KernelOptions,
        frequencies: Array,
        values: list[dict[str, Any]] | None,
        arrays: dict[str, Any],
    ) -> Self:
        """Without `values` there is the one plain kernel, of genotypes or from a file."""
        values = values or [{"name": "K", "kind": "product" if len(frequencies) else FILE}]
        kernels = [
            replace(InputKernel(**one), variants=arrays.get(f"kernel_{i}_variants"))
            for i, one in enumerate(values)
        ]
        return cls(options, kernels, frequencies, arrays.get("variant_weights"))

    def _expected_entry(self, kernel: InputKernel) -> float:
        """Between two unrelated people."""
        options, p = self.options, self.frequencies[self.variants_of(kernel)]
        mean = partial(np.average, weights=self.weights_of(kernel))
        product = mean(4 * p**2) if options.coding == "raw" else 0.0
        if kernel.kind == "ibs":
            return float(mean(1 / 2 + ((1 - 2 * (1 - p) ** 2) ** 2 + (2 * p**2 - 1) ** 2) / 4))
        if kernel.kind == "gaussian":
            return float(np.exp(-self.scales(kernel).sum() / options.bandwidth))
        if kernel.kind == "polynomial":
            return float((options.offset + product) ** options.power)
        return float(product) if kernel.kind == "product" else 0.0


def sampled_block(file: GctaFile, rows: Indices) -> Array:
    """A file's kernel among a few of these people, evenly spaced."""
    return to_matrix(GctaKernel(file, rows[:: -(-len(rows) // _SAMPLED_PEOPLE)]))


def _mean_entry(block: Array) -> float:
    mean = (block.sum() - block.trace()) / max(block.size - len(block), 1)
    return float(np.float32(mean)) if mean > _CENTRED_SHARE * block.diagonal().mean() else 0.0


def _file_names(files: Sequence[GctaFile], taken: list[str]) -> list[str]:
    """A lone kernel is K. Others have their files' names, with the folders where those alone differ."""
    if len(files) == 1 and not taken:
        return ["K"]
    paths = [without_credentials(file.prefix) for file in files]
    for place, path in enumerate(paths):
        if path in paths[:place]:
            raise DistgenError(f"The kernel {path} is given twice. Give each once, with --grm or in --mgrm.")
    names = [re.split(r"[/\\]", path)[-1] for path in paths]
    used = [*names, *taken, "residual"]
    return [name if used.count(name) == 1 else path for name, path in zip(names, paths, strict=True)]


def _checked(gamma: float, name: str) -> float:
    if abs(gamma) > 1 - 1e-6:
        raise DistgenError(
            f"The variants of {name} all correlate perfectly, so their mean correlation gives no kernel. "
            "Give --gamma a value between -1 and 1."
        )
    return gamma
