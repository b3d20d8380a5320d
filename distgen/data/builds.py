"""Genome builds: one name for each, and the refusal to mix two."""

import re

from distgen.errors import DistgenError

_ALIASES = {
    "NCBI36": "ncbi36|hg18|b36",
    "GRCh37": "grch37|hg19|b37|hs37d5|hs37",
    "GRCh38": "grch38|hg38|b38|hs38",
    "CHM13": "chm13|hs1",
    "NCBIM37": "ncbim37|mgscv37|mm9",
    "GRCm38": "grcm38|mm10",
    "GRCm39": "grcm39|mm39",
}


def build_in(text: str) -> str | None:
    """The build that a header or a file's name mentions, if it mentions exactly one."""
    named = [
        build
        for build, aliases in _ALIASES.items()
        if re.search(rf"(?<![a-z0-9])({aliases})(?![0-9])", text.lower())
    ]
    return named[0] if len(named) == 1 else None


def spell_build(build: str | int | None) -> str | None:
    """GRCh37 for hg19 or 37, and so on. A build that is not known here keeps the name given."""
    name = "" if build is None else str(build).strip()
    return build_in(f"b{name}" if name.isdecimal() else name) or name or None


def common_build(
    *claims: tuple[str, str | None], remedy: str = "Use files of one build, or lift one over."
) -> str | None:
    """The build of several inputs, each given as (what it is, its build or None). Two are refused."""
    known = [(what, build) for what, given in claims if (build := spell_build(given))]
    for what, build in known[1:]:
        if build.lower() != known[0][1].lower():
            raise DistgenError(
                f"The genome builds differ: {known[0][1]} for {known[0][0]}, and {build} for {what}. {remedy}"
            )
    return known[0][1] if known else None
