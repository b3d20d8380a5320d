"""The largest inputs that distgen takes. docs/limits.md lists them.

A reader checks a size as soon as a header or metadata states it, before it allocates or loops by it.
"""

from distgen.errors import DistgenError
from distgen.runtime import current_runtime

LIMITS = {
    "samples": 100_000_000,
    # An edge of a topology holds its input's number in 32 bits.
    "variants": 4_000_000_000,
    "rows": 4_000_000_000,
    "columns": 1_000_000,
    "bytes on one line": 256 << 20,
    "layers": 100,
    "nodes in a layer": 10_000_000,
    "channels": 1_000,
    "knots": 512,
    "traits": 100_000,
    "populations": 10_000,
}
# The least that the table of samples or of variants takes for each.
_BYTES_EACH = 40
# Under a budget smaller than this, it is the job that should say how much it needs.
_NEGLIGIBLE_BYTES = 1 << 20


def require_at_most(what: str, count: int, source: object) -> None:
    """Refuse `source`, a file or an option, if it has more of `what` than `LIMITS` allows."""
    if count > LIMITS[what]:
        remedy = (
            "Lower it." if str(source).startswith("--") else "Check that it is the right file, and undamaged."
        )
        raise DistgenError(f"{source} gives {count:,} {what}, and the limit is {LIMITS[what]:,}. {remedy}")


def require_room(size: float, source: object) -> None:
    """Refuse to hold `size` bytes of `source`, if the memory budget is smaller."""
    if size > _NEGLIGIBLE_BYTES:
        remedy = "Raise --memory, or check that it is the right file, and undamaged."
        current_runtime().require_memory(size, f"Reading {source}", remedy)


def require_shape(source: object, *, samples: int = 0, variants: int = 0) -> None:
    """Refuse genotypes that are past the limits, or whose lists of samples and variants cannot be held."""
    require_at_most("samples", samples, source)
    require_at_most("variants", variants, source)
    require_room(_BYTES_EACH * (int(samples) + int(variants)), source)
