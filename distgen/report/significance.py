"""The p-values of a kernel model, in words."""

from typing import Any

_SMALLEST_SHOWN = 1e-300
_WHY = {
    "binary": "a binary scale alone would make it significant",
    "cost": "at this size each term's test takes longer than the fit. --p-values all makes them",
    "null fit": "the model without it did not converge",
}


def p_text(p: float | None) -> str:
    return "–" if p is None else f"<{_SMALLEST_SHOWN:g}" if p <= _SMALLEST_SHOWN else f"{p:.3g}"


def significance_notes(summary: dict[str, Any]) -> list[str]:
    """To go under the components, whose table has the p-values of those that are determined."""
    if (tests := summary.get("tests")) is None:
        return []
    genetic = summary["components"][:-1]
    notes = [f"Score test of all genetic terms together, against none: p {_is(tests['p'])}."]
    if len(genetic) > 1 and any(item["p"] is not None for item in genetic):
        notes[0] += " Each term's own p is against the model with all the others."
    notes += [
        f"{item['name']} has p {_is(item['p'])}, though its size is not determined."
        for item in genetic
        if item["p"] is not None and not item["determined"]
    ]
    for reason, why in _WHY.items():
        if names := [name for name, given in tests["untested"].items() if given == reason]:
            notes.append(
                f"No p for {' or '.join(names) if len(names) < 4 else f'{len(names)} terms'}: {why}."
            )
    return notes


def _is(p: float) -> str:
    return f"= {p_text(p)}".replace("= <", "< ")
