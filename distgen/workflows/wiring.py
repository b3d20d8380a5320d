"""`distgen topology`: wire variants to genes, pathways and tissues."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from distgen.data.annotations.genes import read_gene_file
from distgen.data.annotations.places import read_positions
from distgen.data.annotations.sets import read_names, read_relations, read_sets
from distgen.data.builds import common_build, spell_build
from distgen.data.cohort import Names, Tables
from distgen.data.features import Features, read_features
from distgen.data.filters import filter_variants, location_of, sources_in
from distgen.data.genotypes import Genotypes, open_genotypes
from distgen.data.regions import count_bases
from distgen.data.tables import TableSource, write_table
from distgen.data.topology import Topology, is_pass_through
from distgen.data.topology.wiring import Wiring
from distgen.data.topology.writing import count_paths, edge_table, path_table
from distgen.data.values import names_in
from distgen.errors import DistgenError, require_choice
from distgen.runtime import current_runtime
from distgen.runtime.outputs import Location, staged_files

Geno = Location | Sequence[Location] | Genotypes | None
# Layers stack by rising rank. Pathways and tissues are both sets of genes, and stand side by side.
_RANKS = {"exon": 0, "gene": 1, "pathway": 2, "tissue": 2, "chromosome": 3}


def build_topology(
    genotypes: Geno = None,
    *,
    genes: TableSource | None = None,
    exons: TableSource | None = None,
    sets: Tables = (),
    hierarchy: TableSource | None = None,
    names: TableSource | None = None,
    tissues: Tables = (),
    features: TableSource | Features | None = None,
    positions: TableSource | None = None,
    layers: Names = None,
    flank: int | str | None = None,
    levels: int = 2,
    top: float = 0.1,
    unassigned: str = "keep",
    gene_column: str | None = None,
    biotype: Names = (),
    build: str | None = None,
    extract: Tables = (),
    exclude: Tables = (),
) -> Topology:
    """Wire a network from annotations. Its `summary` says what each layer kept and lost.

    Args:
        genotypes: As for `Cohort`. Only their list of variants is read.
        genes: GTF, GFF3, BED, a PLINK gene list, a table with a header, or ANNOVAR's or VEP's output.
        exons: Adds exons below the genes: GTF, GFF3, ANNOVAR's exonic output, or regions named by gene.
        sets: Adds pathways above the genes: GMT files, or tables with the columns set and gene.
        hierarchy: Adds the pathways' ancestors: a table of parent and child, such as Reactome's.
        names: A table of the IDs and the names of those ancestors.
        tissues: Adds tissues or cell types: GMT files, or matrices of t-statistics (genes × tissues).
        features: Real values in the place of `genotypes`. Each is the gene of its name, or lies at `positions`.
        positions: A table with the name, chromosome and position of each feature.
        layers: Which of exon, gene, pathway, tissue and chromosome to stack. By default, those with a file.
        flank: Bases on either side of a gene that belong to it, such as 10000 or "10kb". By default none,
            and whatever ANNOVAR or VEP names.
        levels: How many levels of the hierarchy, from its top, become layers.
        top: The share of a matrix's genes that each tissue gets.
        unassigned: "keep" carries whatever has no parent through nodes such as "(no pathway) chr17". "drop"
            leaves it out.
        gene_column: The column or attribute that names genes. By default the symbol.
        biotype: Use only genes of these biotypes, such as "protein_coding".
        build: The genome build of the variants. By default, the one that the store records.
        extract: Lists of variant IDs. Only those in any of them are wired.
        exclude: Lists of variant IDs to leave out.
    """
    require_choice("--unassigned", unassigned, ["keep", "drop"])
    if levels < 1:
        raise DistgenError(f"--levels must be at least 1, not {levels}.")
    if (genotypes is None) == (features is None) or (positions is not None and features is None):
        raise DistgenError("Give either genotypes, or --features with or without their --positions.")
    files = {"exon": sources_in(exons), "pathway": sources_in(sets), "tissue": sources_in(tissues)}
    stack, bases = _choose_layers(names_in(layers), files), count_bases(flank)
    if (hierarchy is not None and not files["pathway"]) or (names is not None and hierarchy is None):
        raise DistgenError(
            "--hierarchy links the pathways of --sets, and --names names them. Give those too."
        )
    by_name = features is not None and positions is None
    if genes is None and not by_name and stack != ["chromosome"]:
        raise DistgenError("There are no genes to wire to. Give a gene file with --genes.")
    if by_name and (exons is not None or bases):
        raise DistgenError("--exons and --flank need the features' places. Give them with --positions.")

    runtime, biotypes = current_runtime(), tuple(names_in(biotype))
    with runtime.stage("reading annotations"):
        gene_file, exon_file = (
            None if file is None else read_gene_file(file, exons=is_exons, column=gene_column, biotypes=only)
            for file, is_exons, only in ((genes, False, biotypes), (exons, True, ()))
        )
        gene_sets = [read_sets(file) for file in files["pathway"]]
        gene_sets += [read_sets(file, "--tissues", top=top) for file in files["tissue"]]
        inputs, origin, own_build = _read_inputs(genotypes, features, positions, extract, exclude)
    own_build = common_build((origin, own_build), ("--build", build))
    claims = [(file.name, file.build) for file in (gene_file, exon_file) if file and not by_name]
    shared_build = common_build((origin, own_build), *claims)

    with runtime.stage("wiring"):
        wiring = Wiring(inputs, pass_through=unassigned == "keep")
        if by_name:
            wiring.add_features_as_genes(gene_file, origin)
        elif gene_file:
            wiring.add_genes(gene_file, flank=bases, exons=exon_file)
        if gene_sets:
            wiring.add_sets("pathway" if files["pathway"] else "tissue", gene_sets)
        if hierarchy is not None:
            wiring.add_hierarchy(
                *read_relations(hierarchy), {} if names is None else read_names(names), levels
            )
        if "chromosome" in stack:
            wiring.add_chromosomes()
        topology = wiring.finish(skip="" if "gene" in stack else "gene", build=shared_build)

    unknown = [what for what, known in [(origin, own_build), *claims[:1]] if not spell_build(known)]
    if unknown and claims:
        wiring.notes.append(
            f"The genome build of {' and of '.join(unknown)} is unknown, so a mismatch cannot be ruled out: "
            f"{wiring.in_genes / len(inputs):.1%} of the inputs lie in genes."
            + " --build states it."
            * (not own_build)
        )
    topology.summary.update(
        inputs=len(inputs),
        inputs_wired=len(topology.inputs),
        inputs_in_genes=wiring.in_genes if gene_file else None,
        unit="variant" if features is None else "feature",
        gene_format=gene_file and gene_file.format,
        build=shared_build,
        unassigned=unassigned,
        layers=_describe_layers(topology, wiring.counts),
        notes=wiring.notes,
    )
    return topology


def write_topology(
    topology: Topology | Geno, out: Location, *, format: str = "auto", overwrite: bool = False, **options: Any
) -> dict[str, Any]:
    """Write a topology as a CSV file, and return its `summary` with the `format` and the `rows` written.

    Args:
        topology: A `Topology`, or the genotypes for `build_topology`, which then takes the `options`.
        out: The file.
        format: "paths" is GenNet's topology.csv, with a row for each path, and "edges" an edge list. "auto"
            takes the first unless it would be over twice the size.
        overwrite: Whether to replace an earlier file.
    """
    require_choice("--format", format, ["auto", "paths", "edges"])
    if str(out).endswith((".gz", ".npz")):
        raise DistgenError(
            f"{out} would be plain CSV, whatever its name says. Choose an --out that ends in .csv."
        )
    with (
        staged_files(out, [""], overwrite=overwrite) as path,
        current_runtime().stage("writing the topology"),
    ):
        if not isinstance(topology, Topology):
            topology = build_topology(topology, **options)
        elif options:
            raise DistgenError(f"The topology is already wired, so {next(iter(options))} cannot change it.")
        paths = count_paths(topology)
        if format == "auto":
            # In a long file, the width of the rows counts too.
            cells = paths * (len(topology.layers) if paths > 1e6 else 1)
            format = "paths" if cells <= 2 * sum(len(layer.source) for layer in topology.layers) else "edges"
        if format == "paths":
            size = paths * (100 + 20 * len(topology.layers))
            current_runtime().require_memory(
                size, f"A row for each of {paths:,} paths", "Pass --format edges."
            )
        table = path_table(topology) if format == "paths" else edge_table(topology)
        write_table(table, path, delimiter="\t" if path.endswith(".tsv") else ",")
    return topology.summary | {"format": format, "rows": len(table)}


def _choose_layers(asked: list[str], files: dict[str, list[Any]]) -> list[str]:
    stack = [name.lower().removesuffix("s") for name in asked]
    if not stack:
        return ["gene", *(name for name, given in files.items() if given)]
    for name in stack:
        require_choice("--layers", name, _RANKS)
    for name, option in (("exon", "--exons"), ("pathway", "--sets"), ("tissue", "--tissues")):
        if (name in stack) != bool(files[name]):
            raise DistgenError(f"--layers {name} and {option} go together. Give both or neither.")
    ranks = [_RANKS[name] for name in stack]
    if ranks != sorted(ranks) or {2, 3} <= set(ranks) or stack == ["exon"]:
        raise DistgenError(
            f"The layers {', '.join(stack)} do not stack. From the bottom, give exon, gene, and then either "
            "chromosome, or pathway and tissue. Any but the last may be left out."
        )
    return stack


def _read_inputs(
    genotypes: Geno,
    features: TableSource | Features | None,
    positions: TableSource | None,
    extract: Tables,
    exclude: Tables,
) -> tuple[pd.DataFrame, str, str | None]:
    """The table of inputs, what messages call them, and their genome build."""
    if genotypes is not None:
        source = genotypes if isinstance(genotypes, Genotypes) else open_genotypes(genotypes)
        sieve, name = filter_variants(source, extract, exclude)[0], location_of(source)
        kept = sieve.require_some("variant", name, "Check --extract and --exclude.")
        inputs = source.variants.rename(columns={"id": "name"}).assign(column=source.source_rows)
        return inputs if sieve.kept.all() else inputs.take(kept).reset_index(drop=True), name, source.build
    if sources_in(extract) or sources_in(exclude):
        raise DistgenError("--extract and --exclude choose variants, and not --features. Leave them out.")
    assert features is not None
    real = read_features(features)
    inputs = pd.DataFrame({"name": real.names, "column": np.arange(len(real.names))})
    return (
        inputs if positions is None else inputs.join(read_positions(positions, real.names)),
        real.name,
        None,
    )


def _describe_layers(topology: Topology, counts: list[dict[str, Any]]) -> list[dict[str, Any]]:
    final = {layer.name: layer for layer in topology.layers}
    described = []
    for count in counts:
        if layer := final.get(count["layer"]):
            carriers = int(is_pass_through(layer.nodes["name"]).sum())
            sizes = {
                "nodes": len(layer.nodes) - carriers,
                "pass_through": carriers,
                "edges": len(layer.source),
            }
            described.append(count | sizes)
    return described
