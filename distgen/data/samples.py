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

from distgen.data.ids import People, find
from distgen.data.joins import Join
from distgen.data.tables import Table, TableSource, as_text, examples, fingerprint, plain_name
from distgen.data.values import is_word
from distgen.errors import DistgenError

# Compared as plain names, so "#IID", "sample_id" and "f.eid" are all here.
_FAMILY = re.compile(r"fid|famid|familyid")
_PERSON = re.compile(
    r"i?id|(f|participant)?eid|samples?|(sample|subject|participant|patient|person|individual)id"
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

    #: Whether a person may have several rows.
    repeats = False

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
        named = id_columns(table)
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
        """Read the named columns, and find each row's person.

        Without `must_match` the table may name nobody, and is then searched harder for a mistake.
        """
        for name in columns:
            if not name or self.columns.count(name) > 1:
                fault = f"several columns named {name!r}" if name else "a column without a name"
                raise DistgenError(f"{self.name} has {fault}. Give each column a name of its own.")
        positions = [self._positions[self.columns.index(name)] for name in columns]
        cells = self.table.read([*self._ids, *positions], header=self.has_header)
        iid = as_text(cells[self._ids[-1]])
        fid = as_text(cells[self._ids[0]]) if len(self._ids) == 2 else None
        person = self._people.match(fid, iid)
        join = Join(self.table, cells.index, fid, iid, self._people, person)
        join.refuse_ambiguity(allow_repeats=self._is_list or self.repeats)
        if must_match:
            join.require_overlap()
        elif (person < 0).all():
            self._refuse_ids_elsewhere()
        join.refuse_near_misses(strict=not must_match)
        record = {
            "role": self.table.option.lstrip("-"),
            "path": self.table.path,
            "fingerprint": fingerprint(cells),
            "rows": len(cells),
            "matched": _count_people(person),
        }
        return Rows(cells[positions].set_axis(columns, axis=1), person, len(self._people), record)

    def withhold(self, columns: list[str]) -> None:
        """Offer these columns no longer, so that a trait is never taken for a covariate."""
        kept = [place for place, name in enumerate(self.columns) if name not in columns]
        self.columns, self._positions = [self.columns[i] for i in kept], [self._positions[i] for i in kept]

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
        one_line = self._is_list and len(first) == 1 and self.table.width > 2 and not sure
        if one_line and (find(pa.array(self.table.head[0], first.type), people.iid) >= 0).any():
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
        label = first[self._ids[-1]]
        if not others or re.search(r"\d", label) or pc.any(pc.equal(self._people.iid, label)).as_py():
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

    def _refuse_ids_elsewhere(self) -> None:
        """A list that matches nobody may have its IDs in a column other than the one that was read."""
        if not self._positions:
            return
        cells = self.table.read(self._positions, header=self.has_header)
        for name, position in zip(self.columns, self._positions, strict=True):
            text = as_text(cells[position])
            if _could_be_ids(text) and (find(text, self._people.iid) >= 0).any():
                raise DistgenError(
                    f"{self.name} matches nobody by its ID column, but its column {name!r} holds IDs of the "
                    f"genotypes. Keep only the ID columns, under the header FID IID, or IID alone."
                )


def id_columns(table: Table) -> list[int]:
    """The places of the columns that the header names as FID and IID, or as IID alone. There may be none."""
    if table.has_header is False or not table.head:
        return []
    first, *rest = table.head[:10]
    for row in rest:
        if row != first and _is_header(row) and (not _is_header(first) or not any(first[1:])):
            raise DistgenError(
                f"{table.name} has a title or other text above its header ({examples(row)}). "
                "Delete the lines above the header."
            )
    names = [plain_name(cell) for cell in first]
    person = [i for i, name in enumerate(names) if _PERSON.fullmatch(name)]
    person = [i for i in person if names[i] == "iid"] or person
    if len(person) > 1:
        raise DistgenError(
            f"{table.name} has several columns that could be the ID: "
            f"{examples(first[i] for i in person)}. Name only the genotypes' ID column IID."
        )
    return person and [i for i, name in enumerate(names) if _FAMILY.fullmatch(name)][:1] + person


def _is_header(row: list[str]) -> bool:
    name = plain_name(next(filter(None, row), ""))
    return bool(_PERSON.fullmatch(name) or _FAMILY.fullmatch(name))


def _count_people(person: NDArray[np.int64]) -> int:
    return int(np.count_nonzero(np.bincount(person[person >= 0])))


def _could_be_ids(text: pa.Array) -> bool:
    """All different, and not measurements."""
    measured = pc.any(pc.match_substring_regex(text, r"^[-+]?\d*\.\d")).as_py()
    return not measured and pc.count_distinct(text).as_py() == len(text)
