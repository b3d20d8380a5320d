"""Naming variants in a list: by ID, or by place and alleles where IDs do not tell them apart."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distgen.data.tables import as_text

#: What gives variants the names of `place_names` in PLINK 2.
PLINK_OPTION = "--set-all-var-ids '@:#:$r:$a'"
# No ID at all, or one that a reader of lists or a spreadsheet would take for something else.
_UNFIT = r'^\.?$|^[#=@+-]|[\s,;"]'


def place_names(variants: pd.DataFrame) -> pa.Array:
    """CHROMOSOME:POSITION:REF:ALT, with a full stop for an allele that was never seen."""
    alleles = [variants[name].mask(variants[name] == "0", ".") for name in ("ref", "alt")]
    parts = [as_text(part) for part in (variants["chromosome"], variants["position"], *alleles)]
    return pc.binary_join_element_wise(*parts, pa.scalar(":", parts[0].type))


@dataclass(frozen=True)
class Naming:
    """A name for each variant of a source."""

    names: pa.Array
    by_place: bool

    @classmethod
    def choose(cls, variants: pd.DataFrame, lists: list[NDArray[np.bool_]]) -> Self:
        """IDs, unless places can name more of the variants of these lists."""
        by_id = cls(as_text(variants["id"]), by_place=False)
        if not (lost := by_id._lost(lists)):
            return by_id
        by_place = cls(place_names(variants), by_place=True)
        return by_place if by_place._lost(lists) < lost else by_id

    def can_list(self, chosen: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Those of `chosen` whose name brings in no variant that is not."""
        clashes = pc.is_in(self.names, self.names.filter(pa.array(~chosen)))
        unfit = pc.or_(clashes, pc.match_substring_regex(self.names, _UNFIT))
        return chosen & ~unfit.to_numpy(zero_copy_only=False)

    def text(self, chosen: NDArray[np.bool_]) -> str:
        """A name on each line."""
        return "".join(f"{name}\n" for name in pc.unique(self.names.filter(pa.array(chosen))).to_pylist())

    def _lost(self, lists: list[NDArray[np.bool_]]) -> int:
        return sum(int(chosen.sum() - self.can_list(chosen).sum()) for chosen in lists)
