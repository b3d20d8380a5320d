"""Matching people by their IDs, which are text: 007, 7 and 1e3 are three people."""

import re
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distgen.data.tables import as_text


class People:
    """The genotyped people, to whom tables are joined."""

    def __init__(self, samples: pd.MultiIndex) -> None:
        self.fid, self.iid = (as_text(samples.levels[i]).take(samples.codes[i]) for i in range(2))

    def __len__(self) -> int:
        return len(self.iid)

    @cached_property
    def withdrawn(self) -> NDArray[np.bool_]:
        return is_withdrawn(self.iid)

    @cached_property
    def shared_iids(self) -> pa.Array:
        """The IIDs that occur in more than one family."""
        counts = pc.value_counts(self.iid)
        return counts.field("values").filter(pc.greater(counts.field("counts"), 1))

    def match(self, fid: pa.Array | None, iid: pa.Array) -> NDArray[np.int64]:
        """The place of each person named, or -1.

        Programs fill an FID that they do not know with 0 or with the IID. If either side does that
        throughout and no IID recurs in the genotypes, the IID decides alone.
        """
        if fid is not None and (
            self.shared_iids or (has_families(fid, iid) and has_families(self.fid, self.iid))
        ):
            found = find(pair(fid, iid), pair(self.fid, self.iid))
        else:
            found = find(iid, self.iid)
            if fid is not None and (found < 0).any() and not has_families(self.fid, self.iid):
                # PLINK writes FID_IID into a VCF or a BGEN, and imputation servers hand that back.
                found = np.where(found < 0, find(pair(fid, iid, "_"), self.iid), found)
        return np.where(self.withdrawn[found], -1, found)


def find(wanted: pa.Array, among: pa.Array) -> NDArray[np.int64]:
    """The first place of each of `wanted` in `among`, or -1."""
    return pc.index_in(wanted, among).fill_null(-1).to_numpy().astype(np.int64)


def has_families(fid: pa.Array, iid: pa.Array) -> bool:
    """Whether any FID says more than the IID does."""
    filler = pc.is_in(fid, pa.array(["0", "", "NA", "."], fid.type))
    return bool(pc.any(pc.invert(pc.or_(filler, pc.equal(fid, iid)))).as_py())


def is_withdrawn(iid: pa.Array) -> NDArray[np.bool_]:
    """UK Biobank puts a negative number in the place of a person who withdrew."""
    negative = pc.and_(pc.starts_with(iid, "-"), pc.ascii_is_decimal(pc.ascii_ltrim(iid, "-")))
    return negative.to_numpy(zero_copy_only=False)


def loosely(iid: pa.Array) -> pa.Array:
    """IDs without what other programs do to them, to notice a mangled one. Never used to join."""
    text = pc.ascii_ltrim(pc.utf8_lower(pc.utf8_normalize(iid, "NFKD")), "='\"0")
    odd = pc.match_substring_regex(text, "[_.,+' ]")
    if not pc.any(odd).as_py():
        return text
    return pc.replace_with_mask(text, odd, pa.array(map(_undo, text.filter(odd).to_pylist()), text.type))


def _undo(iid: str) -> str:
    # PLINK joins FID and IID with an underscore, R writes 100000 as 1e+05, and pandas as 100000.0.
    family, _, person = iid.strip("'").partition("_")
    if person:
        return person.lstrip("0") if family in ("", person.lstrip("0")) else iid
    if re.fullmatch(r"\d(\.\d+)?e\+\d\d?", family):
        return f"{float(family):.0f}"
    if re.fullmatch(r"\d{1,3}([.,' ]\d{3})+", family):
        return re.sub(r"\D", "", family)
    # A spreadsheet keeps no zero at the end of the decimals.
    return re.sub(r",|\.0*$", "", re.sub(r"^(\d*\.\d*?)0+$", r"\1", family))


def pair(fid: pa.Array, iid: pa.Array, separator: str = "\t") -> pa.Array:
    return pc.binary_join_element_wise(fid, iid, pa.scalar(separator, iid.type))
