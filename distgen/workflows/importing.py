"""`distgen import`: genotypes of any format into one VCF Zarr store."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from distgen.data.builds import common_build, spell_build
from distgen.data.cohort import Names, Tables
from distgen.data.filters import filter_samples, filter_variants, location_of, sources_in
from distgen.data.genotypes import Genotypes
from distgen.data.genotypes.formats import Inputs
from distgen.data.genotypes.opening import find_inputs
from distgen.data.genotypes.plink import SUFFIXES, PlinkSource
from distgen.data.genotypes.source import Indices
from distgen.data.genotypes.store_writer import fill_store, unfinished_store, write_store
from distgen.data.ids import People
from distgen.data.tables import InputFile, Table, as_text, fingerprint
from distgen.data.values import names_in
from distgen.errors import DistgenError
from distgen.runtime import current_runtime
from distgen.runtime.files import File
from distgen.runtime.outputs import Location


def import_genotypes(
    sources: Location | Sequence[Location],
    out: Location,
    *,
    keep: Tables = (),
    remove: Tables = (),
    extract: Tables = (),
    exclude: Tables = (),
    allow_filter: Names = (),
    min_info: float | None = None,
    hard_call_threshold: float | None = None,
    sample: Location | None = None,
    autosomes: int | None = None,
    build: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write files of the same samples, in one format, as one VCF Zarr store.

    Args:
        sources: VCF, BCF, BGEN, or PLINK's .bed, .ped or .pgen: a file, a prefix, a glob, or a sequence of those.
        out: The store's folder or URL. It is a store only once it is whole. An interrupted import of the same
            files with the same options goes on from its finished chunks.
        keep, remove, extract, exclude: Lists of people and of variant IDs, as for a `Cohort`.
        allow_filter: Values of FILTER to keep beside PASS and ".", as names or globs.
        min_info: Leave out variants whose imputation quality is lower.
        hard_call_threshold: A dosage within this of a whole number is that call, and any other is missing.
            By default a file's own calls are read, and where it has only dosages the threshold is 0.1.
        sample: The .sample of BGEN files. By default the one of the same name, or else the file's own IDs.
        autosomes: How many the species has. The next four numbers are then X, Y, XY and MT, as with
            PLINK's --chr-set. By default this is told from the chromosomes.
        build: The genome build, such as "GRCh37". The store records it, so that it is never mixed with another.
            By default, the one that a VCF's header shows.
        overwrite: Whether to replace a store at `out`.

    Returns:
        The counts of `samples`, `variants`, `chromosomes` and `filesets`, the `resumed_chunks` that an
        interrupted import had finished, the `build`, `notes` for the user on how the files were read, and
        `samples_left_out`, `variants_left_out` and `inputs` as in `Cohort.provenance`.
    """
    if hard_call_threshold is not None and not 0 <= hard_call_threshold <= 0.5:
        raise DistgenError(f"--hard-call-threshold must be from 0 to 0.5, not {hard_call_threshold}.")
    if min_info is not None and not 0 <= min_info <= 1:
        raise DistgenError(f"--min-info must be from 0 to 1, not {min_info}.")
    found = find_inputs(sources, None if sample is None else File.at(sample))
    if sample is not None and not (isinstance(found, Inputs) and found.format == "BGEN"):
        raise DistgenError(
            "--sample names the people of BGEN files. Leave it out, or choose people with --keep."
        )
    lists = _Lists({"--keep": keep, "--remove": remove, "--extract": extract, "--exclude": exclude})
    sets = found.sets if isinstance(found, Inputs) else [[stem + end for end in SUFFIXES] for stem in found]
    files = [file for each in sets for file in each]
    versions = dict(zip(files, files[0].each(File.version, files), strict=True))
    calling = {
        "allow_filter": tuple(names_in(allow_filter)),
        "min_info": min_info,
        "threshold": hard_call_threshold,
    }
    decisive = sorted(map(repr, versions.items())), lists.fingerprints, calling, autosomes, spell_build(build)
    identity = decisive if all(versions.values()) else None

    if isinstance(found, Inputs):
        genotypes, resumed = _convert(found, out, lists, calling, identity, autosomes, build, overwrite)
    else:
        _require_dosages(files[0], calling, rated=False)
        with current_runtime().stage("reading variants and samples"):
            genotypes = Genotypes(PlinkSource(found, autosomes=autosomes))
        genotypes.source.build = spell_build(build)
        genotypes = lists.apply(genotypes)
        resumed = write_store(genotypes, out, identity=identity, overwrite=overwrite)
    return {
        "samples": genotypes.n_samples,
        "variants": genotypes.n_variants,
        "chromosomes": genotypes.variants["chromosome"].nunique(),
        "filesets": len(sets),
        "resumed_chunks": resumed,
        "build": genotypes.build,
        "notes": list(genotypes.notes),
        "samples_left_out": dict(lists.samples_left_out),
        "variants_left_out": dict(lists.variants_left_out),
        "inputs": lists.records,
    }


def _convert(
    inputs: Inputs,
    out: Location,
    lists: "_Lists",
    calling: dict[str, Any],
    identity: object,
    autosomes: int | None,
    build: str | None,
    overwrite: bool,
) -> tuple[Genotypes, int]:
    # Numba is slow to load, and a .bed needs none.
    from distgen.data.importing.joined import Conversion
    from distgen.data.importing.sifting import Rules, id_hashes, named_positions

    runtime, first = current_runtime(), inputs.sets[0][0]
    with runtime.stage("reading headers"):
        conversion = Conversion(inputs)
    _require_dosages(first, calling, rated=conversion.rated)
    remedy = "Leave out --build, or correct the header with bcftools reheader."
    build = common_build((str(first), conversion.build), ("--build", build), remedy=remedy)
    rules = Rules(
        samples=lists.choose_samples(conversion.people.samples, str(first)) if conversion.people else None,
        wanted=np.unique(id_hashes(pa.chunked_array(lists.extracted))) if lists.extracted else None,
        positions=named_positions(pa.chunked_array(lists.extracted)) if lists.extracted else None,
        scratch=runtime.scratch,
        **calling,
    )
    with unfinished_store(out, identity and (identity, conversion.spans), overwrite=overwrite) as work:
        source = conversion.run(rules, work, autosomes)
        source.build = build
        lists.variants_left_out += conversion.left_out
        genotypes = lists.apply(Genotypes(source), samples=not conversion.people)
        return genotypes, conversion.resumed + fill_store(genotypes, work)


def _require_dosages(file: File, calling: dict[str, Any], *, rated: bool) -> None:
    if not rated and calling["min_info"] is not None:
        raise DistgenError(
            f"{file} has neither dosages nor imputation quality for --min-info to go by. Leave it out, or list "
            "the well-imputed variants with --extract."
        )


@dataclass
class _Lists:
    """The lists of people and variants, by option. Each is read now, so that none fails after hours of work."""

    given: dict[str, Any]
    samples_left_out: Counter[str] = field(default_factory=Counter)
    variants_left_out: Counter[str] = field(default_factory=Counter)
    records: list[dict[str, Any]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.fingerprints: list[tuple[str, str]] = []
        #: Every cell of --extract.
        self.extracted: list[pa.Array] = []
        for option, sources in self.given.items():
            # An InputFile keeps what a pipe gave, to be read again.
            self.given[option] = [
                InputFile(source, option) if isinstance(source, str | os.PathLike) else source
                for source in sources_in(sources)
            ]
            for source in self.given[option]:
                table = Table(source, option)
                cells = table.read(range(max(table.width, 1)), header=False)
                self.fingerprints.append((option, fingerprint(cells)))
                if option == "--extract":
                    self.extracted += [as_text(cells[column]) for column in cells]

    def choose_samples(self, samples: pd.MultiIndex, name: str) -> Indices | None:
        if not (self.given["--keep"] or self.given["--remove"]):
            return None
        sieve, records = filter_samples(People(samples), self.given["--keep"], self.given["--remove"])
        self.samples_left_out.update(sieve.counts)
        self.records += records
        return sieve.require_some("person", name, "Check --keep and --remove.").astype(np.int64)

    def apply(self, genotypes: Genotypes, *, samples: bool = True) -> Genotypes:
        """What the lists leave. The source's notes then say all that was left out."""
        name = location_of(genotypes)
        sieve, records = filter_variants(genotypes, self.given["--extract"], self.given["--exclude"])
        self.variants_left_out.update(sieve.counts)
        self.records += records
        view = genotypes.select(
            samples=self.choose_samples(genotypes.samples, name) if samples else None,
            variants=sieve.require_some("variant", name, "Check --extract and --exclude."),
        )
        for what, counts in (("samples", self.samples_left_out), ("variants", self.variants_left_out)):
            if counts:
                causes = "; ".join(f"{reason}: {count:,}" for reason, count in counts.items())
                view.source.notes += (f"The import left out {what} ({causes}).",)
        return view
