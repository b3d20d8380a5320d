"""Tables about people: which columns are IDs, and which genotyped person each row is."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distgen.data.ids import People, find, has_families, is_withdrawn, loosely
from distgen.data.tables import Table, TableSource, as_text, examples, fingerprint
from distgen.data.values import is_word
from distgen.errors import DistgenError

# Compared in lower case and without punctuation, so "#IID", "sample_id" and "f.eid" are all here.
_FAMILY = re.compile(r"fid|famid|familyid|id1")
_PERSON = re.compile(
    r"iid|id2?|(f|participant)?eid|samples?|(sample|subject|participant|patient|person|individual)id"
)
_ADD_HEADER = "Add a header line that names the ID columns FID and IID, or IID alone."


@dataclass(frozen=True)
class Rows:
    """What was read from a `SampleTable`.

    Attributes:
        cells: The chosen columns of every row, by name, indexed by line.
        person: Each row's place among the people, or -1 if it names nobody here.
        record: The input's description for `Cohort.provenance`.
    """

    cells: pd.DataFrame
    person: NDArray[np.int64]
    n_people: int
    record: dict[str, Any]

    def spread(self, values: np.ndarray, fill: Any) -> np.ndarray:
        """From one value a row to one a person."""
        result = np.full(self.n_people, fill, values.dtype)
        result[self.person[self.person >= 0]] = values[self.person >= 0]
        return result


class SampleTable:
    """A table with a row for each person, or with `is_list` a list of people.

    Attributes:
        columns: The names of the columns that are not IDs. Without a header they are `unnamed` with a
            number, which counts on from `first_number`.
    """

    def __init__(
        self,
        source: TableSource,
        option: str,
        people: People,
        *,
        is_list: bool = False,
        unnamed: str = "column",
        first_number: int = 1,
    ) -> None:
        self.table = table = Table(source, option)
        self.name, self._people, self._is_list = table.name, people, is_list
        if not table.head and not is_list:
            raise DistgenError(f"{self.name} is empty. Check the file given to {option}.")
        named = self._named_ids()
        self._ids = named or self._positional_ids()
        self.has_header = bool(named) or self._begins_with_names()
        labels = table.head[0] if table.head else []
        self._positions = [
            position
            for position in range(table.width)
            if position not in self._ids and not self._is_filler(position)
        ]
        self.columns = [
            labels[position] if self.has_header else f"{unnamed}{number}"
            for number, position in enumerate(self._positions, first_number)
        ]

    def read(self, columns: list[str], *, must_match: bool = True) -> Rows:
        """Read the named columns, and find each row's person."""
        for name in columns:
            if not name or self.columns.count(name) > 1:
                fault = f"several columns named {name!r}" if name else "a column without a name"
                raise DistgenError(f"{self.name} has {fault}. Give each column a name of its own.")
        positions = [self._positions[self.columns.index(name)] for name in columns]
        cells = self.table.read([*self._ids, *positions], header=self.has_header)
        iid = as_text(cells[self._ids[-1]])
        fid = as_text(cells[self._ids[0]]) if len(self._ids) == 2 else None
        person = self._people.match(fid, iid)
        self._check(cells.index, fid, iid, person, must_match)
        record = {
            "role": self.table.option.lstrip("-"),
            "path": self.table.path,
            "fingerprint": fingerprint(cells),
            "rows": len(cells),
            "matched": _count_people(person),
        }
        return Rows(cells[positions].set_axis(columns, axis=1), person, len(self._people), record)

    def _named_ids(self) -> list[int]:
        if self.table.has_header is False:
            return []
        for number, row in enumerate(self.table.head[:10]):
            names = [re.sub(r"[\W_]", "", cell.lower()) for cell in row]
            person = [i for i, name in enumerate(names) if _PERSON.fullmatch(name)]
            person = [i for i in person if names[i] == "iid"] or person
            # Below the first row, only a column's first cells can tell a header from a value.
            if not person or (number and not any(names[:2].count(names[i]) for i in person)):
                continue
            if number:
                raise DistgenError(
                    f"{self.name} has a title or other text above its header ({examples(row)}). "
                    "Delete the lines above the header."
                )
            if len(person) > 1:
                raise DistgenError(
                    f"{self.name} has several columns that could be the ID: "
                    f"{examples(row[i] for i in person)}. Name only the genotypes' ID column IID."
                )
            return [i for i, name in enumerate(names) if _FAMILY.fullmatch(name)][:1] + person
        return []

    def _positional_ids(self) -> list[int]:
        """Without ID names to go by, the genotypes' IDs tell whether one column holds the IDs or two do."""
        if self.table.width < 2:
            return [0]
        first, second = self._leading
        people = self._people
        if not pc.any(pc.not_equal(second, "")).as_py():
            return [0]
        as_one = _count_people(find(first, people.iid))
        as_two = people.match(first, second)
        # A match that rests on the second column alone may be chance, if that holds whole numbers.
        blank = pc.or_(pc.equal(first, "0"), pc.equal(first, second))
        confirmed = pc.or_(blank, pc.equal(first, people.fid.take(np.maximum(as_two, 0))))
        sure = _count_people(as_two[confirmed.to_numpy(zero_copy_only=False)])
        if self._is_list and len(first) == 1 and self.table.width > 2 and not sure:
            if (find(pa.array(self.table.head[0], pa.large_string()), people.iid) >= 0).any():
                raise DistgenError(f"{self.name} has all its IDs on one line. Put one person on each line.")
        if sure and sure >= as_one:
            return [0, 1]
        if self.table.width == 2 and not self._is_list:
            return [0]
        if not as_one or _count_people(as_two) > 2 * as_one:
            return [0, 1]
        if not self._is_list and as_one > 2 * sure and not _could_be_ids(second):
            return [0]
        raise DistgenError(
            f"{self.name} has no header that names its IDs, and they could be the first column or the "
            f"first two. {_ADD_HEADER}"
        )

    @cached_property
    def _leading(self) -> tuple[pa.Array, pa.Array]:
        cells = self.table.read([0, 1], header=False)
        return as_text(cells[0]), as_text(cells[1])

    def _begins_with_names(self) -> bool:
        """Whether the first row is a header, though its name for the IDs is not a known one."""
        if self.table.has_header is not None or not self.table.head:
            return bool(self.table.has_header)
        first, *rest = self.table.head
        others = range(len(self._ids), len(first))
        if not others or pc.any(pc.equal(self._people.iid, first[self._ids[-1]])).as_py():
            return False
        return all(is_word(first[i]) and all(row[i] != first[i] for row in rest) for i in others)

    def _is_filler(self, position: int) -> bool:
        """Row names, or the empty column after a delimiter that ends each line."""
        label = self.table.head[0][position]
        if self.has_header and re.fullmatch(r"Unnamed: \d+|__index_level_\d+__", label):
            return True
        if self.has_header and not label and position == 0:
            return True
        is_edge = self.has_header or position == self.table.width - 1
        return is_edge and not any(row[position] for row in self.table.head)

    def _check(
        self,
        lines: pd.Index,
        fid: pa.Array | None,
        iid: pa.Array,
        person: NDArray[np.int64],
        must_match: bool,
    ) -> None:
        people, where = self._people, self.table.where
        blank = pc.index(iid, "").as_py()
        if blank >= 0:
            raise DistgenError(f"{where(lines[blank])}, has no ID. Fill it in, or delete the line.")
        if (
            fid is None
            and people.shared_iids
            and (shared := np.flatnonzero(find(iid, people.shared_iids) >= 0)).size
        ):
            raise DistgenError(
                f"{where(lines[shared[0]])}, is ambiguous: the genotypes have the IID {str(iid[shared[0]])!r} "
                "in more than one family. Give the table both FID and IID."
            )
        matched = np.flatnonzero(person >= 0)
        if not self._is_list and _count_people(person) < len(matched):
            again = matched[pd.Index(person[matched]).duplicated().argmax()]
            before = (person == person[again]).argmax()
            raise DistgenError(
                f"{where(lines[again])}, has {str(iid[again])!r} a second time (the first is at "
                f"{lines[before]}). Keep one row for each person."
            )
        if must_match and not len(matched):
            theirs = iid[:4].to_pylist() if fid is None else map("{} {}".format, fid[:4], iid[:4])
            ours = map("{} {}".format, people.fid[:4], people.iid[:4])
            raise DistgenError(
                f"{self.name} has no ID in common with the genotypes. It has {examples(theirs) or 'no rows'}; "
                f"the genotypes have (FID IID) {examples(ours)}. Give both the same IDs, under a header "
                "that names them FID and IID, or IID alone."
            )
        self._refuse_near_misses(lines, fid, iid, person, strict=not must_match)

    def _refuse_near_misses(
        self, lines: pd.Index, fid: pa.Array | None, iid: pa.Array, person: NDArray[np.int64], *, strict: bool
    ) -> None:
        """Refuse a row that names nobody, but would name a person who has no row if it were spelled otherwise.

        With `strict`, for lists that may match nobody, so is a row that differs only in its FID.
        """
        people = self._people
        rows = np.flatnonzero((person < 0) & ~is_withdrawn(iid))
        unnamed = np.ones(len(people), bool)
        unnamed[person[person >= 0]] = False
        if not len(rows) or not unnamed.any():
            return
        strays, absent = iid.take(rows), np.flatnonzero(unnamed)
        if strict and (joined := pc.index(pc.match_substring_regex(strays, r"[,;\t ]"), True).as_py()) >= 0:
            raise DistgenError(
                f"{self.table.where(lines[rows[joined]])}, has {examples([strays[joined]])}, which is not one "
                "ID. Put one person on each line, and nothing else."
            )
        twin = find(loosely(strays), loosely(people.iid.take(absent)))
        suspect = twin >= 0
        # Where IIDs recur, the same IID in another real family is simply another person.
        if not strict or (people.shared_iids and fid is not None and has_families(fid, iid)):
            suspect &= find(strays, people.iid) < 0
        if suspect.any():
            row, other = rows[suspect.argmax()], absent[twin[suspect.argmax()]]
            raise DistgenError(
                f"{self.table.where(lines[row])}, names nobody, but its IID {str(iid[row])!r} is very like the "
                f"genotypes' FID {str(people.fid[other])!r}, IID {str(people.iid[other])!r}. If that is the "
                "person, spell the IDs as the genotypes do (spreadsheets drop leading zeros). If not, delete "
                "the line."
            )


def _count_people(person: NDArray[np.int64]) -> int:
    return int(np.count_nonzero(np.bincount(person[person >= 0])))


def _could_be_ids(text: pa.Array) -> bool:
    """All different, and not measurements."""
    measured = pc.any(pc.match_substring_regex(text, r"^[-+]?\d*\.\d")).as_py()
    return not measured and pc.count_distinct(text).as_py() == len(text)
