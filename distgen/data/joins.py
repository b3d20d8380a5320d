"""The ways in which a join by ID goes wrong without anyone noticing."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distgen.data.ids import People, find, has_families, is_withdrawn, loosely, pair
from distgen.data.spreadsheets import DATE, ERROR, ROUNDED
from distgen.data.tables import Table, examples
from distgen.errors import DistgenError


@dataclass(frozen=True)
class Join:
    """The rows of `table`: the line and the IDs of each, and its place among the `people` or -1."""

    table: Table
    lines: pd.Index
    fid: pa.Array | None
    iid: pa.Array
    people: People
    person: NDArray[np.int64]

    def refuse_ambiguity(self, *, allow_repeats: bool) -> None:
        """Each row must name at most one person, and unless `allow_repeats` one that no other row names."""
        if (row := pc.index(self.iid, "").as_py()) >= 0:
            raise DistgenError(
                f"{self._at(row)} has no ID. Fill it in, or delete the line if it is a title or a total."
            )
        if self.fid is None and (shared := find(self.iid, self.people.shared_iids) >= 0).any():
            row = int(shared.argmax())
            raise DistgenError(
                f"{self._at(row)} is ambiguous: the genotypes have the IID {self._ids(row)} in more than one "
                "family. Give the table both FID and IID."
            )
        matched = np.flatnonzero(self.person >= 0)
        if not allow_repeats and np.bincount(self.person[matched]).max(initial=0) > 1:
            row = matched[pd.Index(self.person[matched]).duplicated().argmax()]
            before = self.lines[(self.person == self.person[row]).argmax()]
            raise DistgenError(
                f"{self._at(row)} has {self._ids(row)} a second time, after {self.table.unit} {before}. "
                "Keep one row for each person."
                + " For repeated measures, use fnn with --time."
                * (self.table.option == "--pheno")
            )

    def require_overlap(self) -> None:
        if (self.person >= 0).any():
            return
        theirs = self.iid[:4] if self.fid is None else pair(self.fid[:4], self.iid[:4], " ")
        ours = pair(self.people.fid[:4], self.people.iid[:4], " ")
        raise DistgenError(
            f"{self.table.name} has no ID in common with the genotypes. It has "
            f"{examples(theirs) or 'no rows'}; the genotypes have (FID IID) {examples(ours)}. Give both the "
            "same IDs, under a header that names them FID and IID, or IID alone."
        )

    def refuse_near_misses(self, *, strict: bool) -> None:
        """Refuse a row that names nobody, but looks like a person who has no row.

        `strict` is for withdrawal lists, where a miss leaves a person in the study.
        """
        people = self.people
        rows = np.flatnonzero((self.person < 0) & ~is_withdrawn(self.iid))
        has_row = np.zeros(len(people), bool)
        has_row[self.person[self.person >= 0]] = True
        absent = np.flatnonzero(~has_row)
        if not len(rows) or not len(absent):
            return
        strays = self.iid.take(rows)
        self._refuse_spoiled(rows)
        if strict:
            self._refuse_matching(
                rows, r"[,;|\t ]", "which is not one ID. Put one person on each line, alone"
            )

        loose_strays, loose_absent = loosely(strays), loosely(people.iid.take(absent))
        if _keeps_fifteen_digits(self.iid):
            loose_strays, loose_absent = (
                pc.replace_substring_regex(ids, r"^(\d{15})\d+$", r"\1…")
                for ids in (loose_strays, loose_absent)
            )
        twin = find(loose_strays, loose_absent)
        if self.fid is not None and (twin >= 0).any():
            # The same IID in another family is another person, beyond doubt where IIDs are known to recur.
            if not strict or (people.shared_iids and has_families(self.fid, self.iid)):
                twin[find(strays, people.iid) >= 0] = -1
            families = loosely(self.fid.take(rows)), loosely(people.fid.take(absent))
            in_family = find(pair(families[0], loose_strays), pair(families[1], loose_absent))
            twin = np.where(in_family >= 0, in_family, twin)
        if strict and not (self.person >= 0).any() and not (twin >= 0).any():
            # The genotypes may have FID_IID, and the list the IID alone.
            twin = find(strays, pc.replace_substring_regex(people.iid.take(absent), "^[^_]*_", ""))
        if (twin >= 0).any():
            row, other = rows[(twin >= 0).argmax()], absent[twin[twin >= 0][0]]
            raise DistgenError(
                f"{self._at(row)} has {self._ids(row)}, which names nobody but is very like the genotypes' "
                f"'{people.fid[other]} {people.iid[other]}' (FID IID). If that is the person, spell the IDs "
                "as the genotypes do (spreadsheets drop leading zeros, and digits past the 15th). If not, "
                "delete the line."
            )

    def _refuse_spoiled(self, rows: NDArray[np.intp]) -> None:
        """Refuse an ID in a form that spreadsheets give, unless the genotypes' IDs have that form too."""
        forms = {ROUNDED: "rounded", DATE: "made a date", ERROR: "replaced with an error"}
        families = [] if self.fid is None else [(self.fid, self.people.fid)]
        for theirs, ours in [(self.iid, self.people.iid), *families]:
            for pattern, deed in forms.items():
                first = pc.index(
                    pc.match_substring_regex(theirs.take(rows), f"^(?:{pattern})$"), True
                ).as_py()
                if first >= 0 and not pc.any(pc.match_substring_regex(ours, f"^(?:{pattern})$")).as_py():
                    raise DistgenError(
                        f"{self._at(rows[first])} has {self._ids(rows[first])}, an ID that a spreadsheet has "
                        f"{deed}. Restore it, and format the column as text."
                    )

    def _refuse_matching(self, rows: NDArray[np.intp], pattern: str, fault: str) -> None:
        if (first := pc.index(pc.match_substring_regex(self.iid.take(rows), pattern), True).as_py()) >= 0:
            raise DistgenError(f"{self._at(rows[first])} has {self._ids(rows[first])}, {fault}.")

    def _at(self, row: int) -> str:
        return f"{self.table.where(self.lines[row])},"

    def _ids(self, row: int) -> str:
        return examples([self.iid[row] if self.fid is None else f"{self.fid[row]} {self.iid[row]}"])


def _keeps_fifteen_digits(iid: pa.Array) -> bool:
    """Whether there are longer numbers, and all go on in zeros, as a spreadsheet's do."""
    long, cut = (pc.match_substring_regex(iid, rf"^\d{{15}}{rest}+$").true_count for rest in (r"\d", "0"))
    return 0 < long == cut
