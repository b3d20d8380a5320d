"""Finding a topology's inputs among the variants or the features of a cohort."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from distgen.data.genotypes.source import Indices
from distgen.data.tables import examples
from distgen.errors import DistgenError


def column_names(columns: ArrayLike) -> pd.Series:
    """Names for variants that are known only by their number."""
    return "column_" + pd.Series(columns).astype(str)


def locate(inputs: pd.DataFrame, variants: pd.DataFrame | Sequence[str] | pd.Index, origin: str) -> Indices:
    """The row of each input. Column numbers are believed only where names or places bear them out."""
    kind = "genotypes" if isinstance(variants, pd.DataFrame) else "features"
    found = variants if isinstance(variants, pd.DataFrame) else pd.DataFrame({"id": list(variants)})
    found = found.rename(columns={"id": "name"}).reset_index(drop=True)
    shared = [name for name in ("chromosome", "position", "ref", "alt") if name in inputs and name in found]
    if "column" in inputs and _columns_agree(inputs, found, shared):
        return inputs["column"].to_numpy(np.int64, copy=True)

    site = ["chromosome", "position"]
    if len(shared) == 4:
        inputs, found = _sort_alleles(inputs), _sort_alleles(found)
        keys = [["name", *shared], shared, ["name", *site]]
    elif "position" in shared:
        keys = [["name", *site], site]
    else:
        keys = [["name"]]
    rows = np.full(len(inputs), -1)
    free = np.ones(len(found), bool)
    for key in keys:
        left, right = np.flatnonzero(rows < 0), np.flatnonzero(free)
        # Rows that are alike in all five columns can only be paired in their order.
        paired = _pair(inputs[key].take(left), found[key].take(right), in_order=len(key) == 5)
        rows[left[paired >= 0]] = right[paired[paired >= 0]]
        free[right[paired[paired >= 0]]] = False
    if (rows < 0).any():
        raise DistgenError(_refusal(inputs, found, rows < 0, origin, kind))
    return rows


def _columns_agree(inputs: pd.DataFrame, found: pd.DataFrame, shared: list[str]) -> bool:
    columns = inputs["column"].to_numpy()
    if columns.max() >= len(found):
        return False
    there = found.take(columns).set_axis(inputs.index)
    same = {name: (inputs[name] == there[name]).to_numpy(bool) for name in ("name", *shared)}
    if "position" in shared:
        agree = np.all([same[name] for name in shared], axis=0)
        agree &= same["name"] | (inputs["position"] > 0).to_numpy()
    else:
        agree = same["name"]
    if agree.all():
        return True
    # Where one side has no name, the number is all there is.
    numbered = column_names(columns[~agree]).array
    ours, theirs = inputs["name"][~agree], there["name"][~agree]
    return bool(((theirs == numbered) | ((ours == numbered) & ~theirs.str.startswith("column_"))).all())


def _sort_alleles(table: pd.DataFrame) -> pd.DataFrame:
    # Which allele is counted does not matter to the wiring.
    ref, alt = table["ref"], table["alt"]
    return table.assign(ref=ref.where(ref <= alt, alt), alt=alt.where(ref <= alt, ref))


def _pair(wanted: pd.DataFrame, found: pd.DataFrame, *, in_order: bool) -> Indices:
    """For each wanted row the equal found row, or -1 if there is none or it is not the only one."""
    if wanted.empty or found.empty:
        return np.full(len(wanted), -1)
    keys = np.zeros(len(wanted) + len(found), np.int64)
    for name in wanted:
        codes, values = pd.factorize(pd.concat([wanted[name], found[name]]), use_na_sentinel=False)
        keys = pd.factorize(keys * len(values) + codes)[0]
    if in_order:
        turns = [pd.Series(side).groupby(side).cumcount() for side in np.split(keys, [len(wanted)])]
        keys = pd.factorize(np.concatenate(turns) * len(keys) + keys)[0]
    left, right = np.split(keys, [len(wanted)])
    rows = np.full(len(keys), -1)
    rows[right] = np.arange(len(right))
    alone = (np.bincount(left, minlength=len(keys)) == 1) & (np.bincount(right, minlength=len(keys)) == 1)
    return np.where(alone[left], rows[left], -1)


def _refusal(inputs: pd.DataFrame, found: pd.DataFrame, absent: np.ndarray, origin: str, kind: str) -> str:
    first = inputs.iloc[int(absent.argmax())]
    placed = "position" in inputs and "position" in found
    label = repr(first["name"]) + (f" at {first['chromosome']}:{first['position']}" if placed else "")
    opening = f"{origin} names {label}"
    remedy = f"Make the topology from these {kind} with `distgen topology`"
    namesakes = found[found["name"] == first["name"]]
    if len(namesakes) > 1 and not placed:
        return (
            f"{opening}, which the {kind} hold {len(namesakes):,} times. {remedy}, which records positions."
        )
    count = f"{absent.sum():,} of its {len(inputs):,} inputs"
    if len(namesakes) == 1 and placed:
        other = namesakes.iloc[0]
        return (
            f"{opening}, which the {kind} have at {other['chromosome']}:{other['position']}. In all, {count} "
            f"are not where it says, so it may be for another genome build. {remedy}."
        )
    if absent.all() and "column" in inputs and not placed:
        remedy += ", or, if layer0_node numbers their columns from 0, delete the column layer0_name"
    return (
        f"{opening}, which is not among the {len(found):,} of the {kind} ({examples(found['name'])}). In all, "
        f"{count} are absent. {remedy}."
    )
