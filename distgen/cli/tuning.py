"""The options of cross-validation, which every fitting command has."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

from distgen.cli.options import Group, option
from distgen.errors import DistgenError

_PANEL = "Cross-validation"


@dataclass
class Folds(Group):
    cv: Annotated[
        int | None, option(_PANEL, "K", "Also fit and score on K folds of the training people.")
    ] = None
    grid: Annotated[
        list[str] | None, option(_PANEL, "NAME=A,B", "Fit the best of these values by --cv. May be repeated.")
    ] = None

    def keywords(self) -> dict[str, Any]:
        """As `distgen.run` takes them."""
        grid: dict[str, list[Any]] = {}
        for item in self.grid or ():
            name, _, values = item.partition("=")
            words = [word.strip() for word in values.split(",")]
            if not name.strip() or not all(words):
                raise DistgenError(
                    f"--grid cannot be {item!r}. Give a name and its values, as in degree=1,2."
                )
            grid.setdefault(name.strip().lstrip("-").replace("-", "_"), []).extend(map(_value, words))
        return {"cv": self.cv, "grid": grid or None}


def _value(word: str) -> Any:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(word)
    return {"true": True, "false": False}.get(word.lower(), word)
