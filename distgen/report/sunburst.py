"""Importance through the layers above the genes, as rings."""

import textwrap
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch, Wedge

from distgen.data.topology import is_pass_through
from distgen.report.figures import FAINT, Plot, drawing, shortened

_COLOURS = (
    "#3d85b8",
    "#e08a3c",
    "#4fa372",
    "#d0605a",
    "#9277c2",
    "#c2a83e",
    "#4bb0b5",
    "#d583b4",
    "#94745f",
    "#8fae4a",
)
_RINGS, _HOLE, _NARROWEST = 4, 0.14, 0.8
# The plot's radius and the size of its names, in points.
_RADIUS, _FONT = 235, 6.5


@dataclass(frozen=True)
class _Slice:
    name: str
    start: float
    angle: float
    colour: str


def plot_sunburst(importance: pd.DataFrame, edges: pd.DataFrame) -> Plot | None:
    """The top layer is innermost. Each node's angle is divided among its children as its edges' importance is."""
    # Layers are listed from the bottom up.
    layers = list(edges["layer"].unique())[::-1]
    top = importance[importance["layer"] == layers[0]] if layers else importance[:0]
    roots = top[~is_pass_through(top["name"])].set_index("name")["importance"]
    if not roots.sum() > 0:
        return None
    rings = [_divide(_Slice("", 90, 360, FAINT), roots)]
    rings[0] = [
        _Slice(item.name, item.start, item.angle, colour)
        for item, colour in zip(rings[0], (*_COLOURS, *[FAINT] * len(rings[0])), strict=False)
    ]
    for layer in layers[: _RINGS - 1]:
        below = (
            edges[edges["layer"] == layer].set_index("source").groupby("target", observed=True)["importance"]
        )
        parents = [item for item in rings[-1] if item.name in below.groups]
        rings.append([child for item in parents for child in _divide(item, below.get_group(item.name))])

    carried = 1 - roots.sum() / top["importance"].sum()
    plot = Plot(
        f"Importance from the {layers[0]} layer, in the centre, out through the layers below it. A node with "
        "several parents appears under each, and slivers are left blank."
        + f" Pass-through nodes carry {carried:.0%} of the importance, and are not shown."
        * bool(carried > 0.005)
    )
    with drawing(plot, 9, 6.7) as axes:
        axes.set(xlim=(-1, 1.7), ylim=(-1, 1), aspect="equal")
        axes.set_axis_off()
        width = (1 - _HOLE) / len(rings)
        for depth, ring in enumerate(rings):
            for item in ring:
                _draw(axes, item, _HOLE + depth * width, width, 0.2 + 0.5 * depth / len(rings))
        named = rings[0][: len(_COLOURS)]
        axes.legend(
            [Patch(color=_paler(item.colour, 0.2)) for item in named],
            [
                textwrap.fill(f"{shortened(item.name, 60)} ({item.angle / 360 * (1 - carried):.1%})", 30)
                for item in named
            ],
            loc="center right",
            frameon=False,
            fontsize=8,
            labelspacing=0.8,
            borderaxespad=0,
        )
    return plot


def _divide(parent: _Slice, shares: pd.Series) -> list[_Slice]:
    angles = shares.sort_values(ascending=False, kind="stable") * parent.angle / (shares.sum() or 1)
    angles = angles[angles >= _NARROWEST]
    return [
        _Slice(str(name), parent.start - end + angle, angle, parent.colour)
        for (name, angle), end in zip(angles.items(), angles.cumsum(), strict=True)
    ]


def _draw(axes: Axes, item: _Slice, inner: float, width: float, paleness: float) -> None:
    colour = _paler(item.colour, paleness)
    axes.add_artist(
        Wedge(
            (0, 0),
            inner + width,
            item.start - item.angle,
            item.start,
            width=width,
            fc=colour,
            ec="white",
            lw=0.5,
        )
    )
    lines = min(4, int(np.radians(item.angle) * (inner + width / 4) * _RADIUS / (1.2 * _FONT)))
    if not lines:
        return
    letters = int(width * _RADIUS / (0.58 * _FONT))
    wrapped = textwrap.wrap(item.name, letters) or [""]
    text = "\n".join(
        [*wrapped[:lines][:-1], shortened(" ".join(wrapped[min(lines, len(wrapped)) - 1 :]), letters)]
    )
    turn = item.start - item.angle / 2
    place = (inner + width / 2) * np.exp(1j * np.radians(turn))
    upright = turn + 180 * (place.real < 0)
    axes.text(
        place.real,
        place.imag,
        text,
        rotation=upright,
        ha="center",
        va="center",
        fontsize=_FONT,
        in_layout=False,
    )


def _paler(colour: str, share: float) -> tuple[float, float, float]:
    red, green, blue = (value + share * (1 - value) for value in to_rgb(colour))
    return red, green, blue
