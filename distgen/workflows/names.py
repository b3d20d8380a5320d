"""Users' names as names of files."""

import re
from collections.abc import Iterable

_LONGEST = 60


def file_names(names: Iterable[str]) -> list[str]:
    """Letters, digits, and . or - between them. They differ even on a disk that ignores case."""
    found: dict[str, str] = {}
    for name in names:
        stem = chosen = re.sub(r"[^\w.-]+", "_", name)[:_LONGEST].strip(".-") or "_"
        number = 1
        while chosen.casefold() in found:
            number += 1
            chosen = f"{stem}_{number}"
        found[chosen.casefold()] = chosen
    return list(found.values())
