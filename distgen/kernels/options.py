"""What a user can choose about the kernels of genotypes."""

import os
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

import numpy as np

from distgen.data.values import names_in
from distgen.errors import DistgenError, require_choice, require_whole, without_credentials
from distgen.kernels.precision import PRECISIONS
from distgen.kernels.product import MISSING_RULES

KINDS = ("product", "polynomial", "gaussian", "ibs", "dominance", "car", "identity")
CODINGS = ("standardized", "centered", "raw")

_SPELLINGS = {"standardised": "standardized", "centred": "centered"}
# The kinds that each option bears on.
_TAKERS = {
    "coding": ("product", "polynomial", "gaussian", "dominance"),
    **dict.fromkeys(("weights", "groups", "missing"), KINDS[:-1]),
    "offset": ("polynomial",),
    "power": ("polynomial",),
    "bandwidth": ("gaussian",),
    "gamma": ("car",),
}
_MOST_POWER = 8


@dataclass(frozen=True, eq=False)
class KernelOptions:
    """There is one kernel for each kind and group.

    Attributes:
        kind: One or several of "product" (K = ZZ'/m), "polynomial", "gaussian", "ibs", "dominance", "car" and
            "identity".
        coding: Whether Z holds "standardized", "centered" or "raw" genotypes.
        weights: A table of variant IDs and weights. Variants that it lacks are left out.
        groups: "chromosome", "maf", or a table of variant IDs and group names.
        offset: c of the polynomial kernel (c + K)^∘d.
        power: Its d.
        bandwidth: σ of the Gaussian kernel exp(−(K_ii + K_kk − 2K_ik)/2σ).
        gamma: γ of the car kernel. By default the mean correlation between variants.
        missing: "mean" gives a missing call the mean. "pairwise" divides each entry by the variants called in both
            people, as GCTA does.
        precision: "fast" (int8 products, within 5e-4 anywhere and 2e-5 rms), "full" (float32), or "auto".
    """

    kind: Any = "product"
    coding: str = "standardized"
    weights: Any = None
    groups: Any = None
    offset: float = 1.0
    power: int = 2
    bandwidth: float = 1.0
    gamma: float | None = None
    missing: str = "mean"
    precision: str = "auto"

    def __post_init__(self) -> None:
        object.__setattr__(self, "coding", _SPELLINGS.get(self.coding, self.coding))
        kinds = self.kinds
        for kind in kinds or [self.kind]:
            require_choice("--kind", kind, KINDS)
            if kinds.count(kind) > 1:
                raise DistgenError(
                    f"--kind names {kind} twice, and the two would be one kernel. Give it once."
                )
        require_choice("--coding", self.coding, CODINGS)
        require_choice("--missing", self.missing, MISSING_RULES)
        require_choice("--precision", self.precision, PRECISIONS)
        require_whole("power", self.power, 1)
        require_choice("--power", self.power, range(1, _MOST_POWER + 1))
        _require_number("--offset", self.offset, "from 0 to 100", 0, 100)
        _require_number("--bandwidth", self.bandwidth, "from 0.001 to 1,000", 1e-3, 1e3)
        if self.gamma is not None:
            _require_number(
                "--gamma", self.gamma, "between -1 and 1", np.nextafter(-1, 0), np.nextafter(1, 0)
            )
        for name in self.chosen():
            if not set(kinds) & set(_TAKERS.get(name, KINDS)):
                raise DistgenError(
                    f"--{name} is for --kind {' or '.join(_TAKERS[name])}, not {', '.join(kinds)}. Drop the "
                    "option, or change --kind."
                )
        if self.coding == "raw" and "dominance" in kinds:
            raise DistgenError(
                "Dominance deviations are always centred. Use --coding centered or standardized."
            )
        if self.weights is not None and self.missing == "pairwise":
            raise DistgenError(
                "--missing pairwise counts every variant alike, so it cannot go with --weights. Drop one of them."
            )

    @property
    def kinds(self) -> list[str]:
        return [kind.lower() for kind in names_in(self.kind)]

    @property
    def is_shareable(self) -> bool:
        """Whether each entry depends on its two people alone."""
        return "car" not in self.kinds

    def to_plain(self) -> dict[str, Any]:
        """The options that may be tables, as a summary names them."""
        return {
            name: without_credentials(os.fspath(value)) if isinstance(value, str | os.PathLike) else "a table"
            for name in ("weights", "groups")
            if (value := getattr(self, name)) is not None
        }

    def chosen(self) -> list[str]:
        """The options that define a kernel, and are not at their defaults."""
        values = vars(self) | {"kind": ",".join(self.kinds)}
        return [
            field.name
            for field in fields(self)
            if field.name != "precision"
            and (
                values[field.name] is not None
                if field.default is None
                else values[field.name] != field.default
            )
        ]


def _require_number(option: str, value: Any, span: str, least: float, most: float) -> None:
    if not isinstance(value, Real) or not least <= float(value) <= most:
        raise DistgenError(f"{option} must be a number {span}, not {value!r}.")
