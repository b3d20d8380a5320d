"""Stacking layers from annotations, and counting what each keeps and loses."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from distgen.data.annotations.genes import GeneFile
from distgen.data.annotations.sets import GeneSets
from distgen.data.genotypes.source import Indices
from distgen.data.spreadsheets import spoiled_symbols
from distgen.data.tables import examples
from distgen.data.topology.graph import Layer, Topology, is_pass_through
from distgen.data.topology.hierarchy import Hierarchy
from distgen.data.topology.reading import unique_names
from distgen.data.topology.regions import Genome, overlaps, ranges
from distgen.errors import DistgenError

#: Variants in no gene are gathered in windows of this many bases, which hold about as many as a large gene.
WINDOW = 250_000
# Files that share less than this of their genes, seen from either side, share them by accident.
_LEAST_SHARED = 0.02


class Wiring:
    """A topology in the making. Each `add_…` puts a layer on top.

    Args:
        inputs: As `Topology.inputs`.
        pass_through: Whether whatever reaches no parent is carried by a node of its own kind, or left out.

    Attributes:
        counts: For each layer, what the annotation offered and what was wired.
    """

    def __init__(self, inputs: pd.DataFrame, *, pass_through: bool) -> None:
        self.inputs, self.pass_through = inputs, pass_through
        self.layers: list[Layer] = []
        self.counts: list[dict[str, Any]] = []
        self.notes: list[str] = []
        self.in_genes = 0
        self._genome = Genome(inputs) if "position" in inputs else None
        # All the genes that the gene file names, and the file's name. The sets, with their descriptions.
        self._genes, self._genes_from = pd.Index(inputs["name"].head(0)), ""
        self._sets = pd.DataFrame()

    def add_genes(self, genes: GeneFile, *, flank: int | None, exons: GeneFile | None = None) -> None:
        """Wire variants to genes, through their exons if given."""
        genome = self._genome
        assert genome is not None
        variant, row, table = overlaps(genome, genes, flank)
        gene, names = pd.factorize(table["gene"])
        self._genes, self._genes_from = names[names != ""], genes.name
        if not len(variant):
            first = self.inputs.iloc[0]
            raise DistgenError(
                f"No input lies in a gene of {genes.name} ({examples(self._genes)}). The first is {first['name']} "
                f"at {first['chromosome']}:{first['position']}. Check the genome build, or widen the genes with "
                "--flank."
            )
        if flank is None and "distance" in table and (far := table["distance"].to_numpy()[row] > 5000).any():
            self.notes.append(
                f"{genes.format} names a gene over 5 kb away for {len(np.unique(variant[far])):,} variants, and "
                "they are wired to it. --flank sets a limit."
            )
        edges = self._along_genome("gene", names, variant, gene[row])
        self.in_genes = int(np.count_nonzero(np.bincount(variant)))
        if exons is None:
            self._add(self._with_windows(edges), len(self._genes))
        else:
            self._add_exons(exons, self._with_windows(edges))

    def add_features_as_genes(self, genes: GeneFile | None, origin: str) -> None:
        """Give each feature a gene of its own name. With a gene file, it must be there, and takes its place."""
        names = self.inputs["name"]
        self._genes, self._genes_from, known = pd.Index(names), origin, np.ones(len(names), bool)
        if genes is not None and genes.regions is not None:
            places = genes.regions.drop_duplicates("name").set_index("name")
            self._genes, self._genes_from, known = (
                places.index,
                genes.name,
                names.isin(places.index).to_numpy(),
            )
            self._require_shared(pd.Index(names), origin)
            places = places.reindex(names).reset_index(drop=True)
            position = places["start"].fillna(0).astype(np.int64)
            self.inputs = self.inputs.assign(chromosome=places["chromosome"].fillna("0"), position=position)
            self._genome = Genome(self.inputs)
        self.in_genes = int(known.sum())
        wired = np.flatnonzero(known | self.pass_through)
        nodes = pd.DataFrame({"name": names.where(known, "(no gene) " + names).take(wired)})
        self._add(Layer.of("gene", nodes, wired, np.arange(len(wired))), len(self._genes))

    def add_chromosomes(self) -> None:
        if self._genome is None:
            raise DistgenError("A chromosome layer needs the features' places. Give --genes or --positions.")
        node, chromosome = np.arange(len(self.inputs)), self._genome.codes
        for layer in self.layers:
            pairs = compose(Layer.of("", self.inputs, chromosome, node), layer)
            node, chromosome = pairs.target, pairs.source
        nodes = pd.DataFrame({"name": "chr" + self._genome.chromosomes.astype(str)})
        self._add(_without_empty(Layer.of("chromosome", nodes, node, chromosome)), len(nodes))

    def add_sets(self, name: str, files: Sequence[GeneSets]) -> None:
        """Wire genes to the sets of all `files`, side by side."""
        genes = pd.Index(self.layers[-1].nodes["name"])
        for file in files:
            self._check_sets(file, genes)
        members = pd.concat([file.members for file in files], ignore_index=True)
        target = members.groupby(["set", "description"], sort=False).ngroup().to_numpy()
        sets = members.drop_duplicates(["set", "description"]).reset_index(drop=True)
        self._sets = sets.assign(name=unique_names(sets["set"])).set_index("name")
        source = genes.get_indexer(members["gene"])
        layer = Layer.of(name, self._sets.index.to_frame(), source[source >= 0], target[source >= 0])
        # One node for each chromosome, and not each gene, keeps the layers above small.
        lost = self._lost(layer)
        self._add(_joined(_without_empty(layer), lost, f"(no {name})" + self._chromosomes(lost)), len(sets))

    def add_hierarchy(
        self, origin: str, links: pd.DataFrame, names: dict[str, str], levels: int | None
    ) -> None:
        """Add a layer for each of the top `levels` of the pathways' ancestors."""
        children, parents = pd.Index(links["child"].unique()), pd.Index(links["parent"].unique())
        # Reactome's links name pathways by ID, which a GMT may hold as the description.
        ids = max(
            (self._sets[key] for key in ("set", "description")),
            key=lambda key: key.isin(children.union(parents)).sum(),
        )
        hierarchy = Hierarchy(links["child"], links["parent"], origin)
        known = ids[ids.isin(hierarchy.depths)]
        bottom = self.layers[-1].nodes["name"]
        if ids.isin(parents.difference(children)).sum() > ids.isin(children).sum():
            raise DistgenError(
                f"{origin} seems upside down: it has the gene sets ({examples(known)}) as parents that have no "
                "parent. Put the parent first, or name the columns child and parent in the first line."
            )
        if not bottom.isin(known.index[known.isin(children)]).any():
            raise DistgenError(
                f"{origin} gives none of the wired sets a parent. Its children are {examples(children)}; the sets "
                f"are {examples(self._sets['set'])}. Give both files the same names or IDs."
            )
        # Sets that the links do not know are carried up under names that no ID can have.
        keys = bottom.map(known).fillna("\t" + bottom)
        shown = names | dict(zip(known, known.index, strict=True))
        for layer in hierarchy.layers(list(keys), self.layers[-1].name, levels=levels):
            labels = pd.Series([shown.get(key, key.lstrip("\t")) for key in layer.nodes["name"]])
            self._add(replace(layer, nodes=pd.DataFrame({"name": unique_names(labels)})), None)
        if strays := np.count_nonzero(keys.str.startswith("\t") & ~is_pass_through(bottom)):
            self.notes.append(
                f"{strays:,} sets are not in {origin}, and are carried up under their own names."
            )

    def finish(self, *, skip: str = "", build: str | None = None) -> Topology:
        """The topology, without whatever has no path to the top. The layer named `skip` is bridged."""
        layers = list(self.layers)
        for number, layer in enumerate(layers[:-1]):
            if layer.name == skip:
                layers[number : number + 2] = [compose(layer, layers[number + 1])]
        kept = np.ones(len(layers[-1].nodes), bool)
        for number, layer in reversed(list(enumerate(layers))):
            edges = kept[layer.target]
            layers[number] = replace(layer, source=layer.source[edges], target=layer.target[edges])
            below = layers[number - 1].nodes if number else self.inputs
            kept = np.bincount(layers[number].source, minlength=len(below)) > 0
        return Topology(self.inputs, layers, build).keep_inputs(kept).placed()

    def _add(self, layer: Layer, offered: int | None) -> None:
        below = self.layers[-1].nodes if self.layers else self.inputs
        real, carriers = ~is_pass_through(below["name"]), is_pass_through(layer.nodes["name"])
        wired = np.bincount(layer.source[~carriers[layer.target]], minlength=len(below)) > 0
        self.counts.append(
            {
                "layer": layer.name,
                "offered": offered,
                "children": int(real.sum()),
                "children_without_parent": int((real & ~wired).sum()),
            }
        )
        self.layers.append(layer)

    def _lost(self, layer: Layer) -> Indices:
        """What the layer leaves without a parent, if that is to be carried."""
        below = self.layers[-1].nodes if self.layers else self.inputs
        return np.flatnonzero((np.bincount(layer.source, minlength=len(below)) == 0) & self.pass_through)

    def _along_genome(self, name: str, names: pd.Index, variant: Indices, node: Indices) -> Layer:
        """A layer of the nodes that have a variant, in the order of their first."""
        first = np.full(len(names), len(self.inputs))
        np.minimum.at(first, node, variant)
        order = np.lexsort([names.to_numpy(str), first])
        nodes = pd.DataFrame({"name": names.take(order)})
        return _without_empty(Layer.of(name, nodes, variant, np.argsort(order)[node]))

    def _with_windows(self, genes: Layer) -> Layer:
        genome, lost = self._genome, self._lost(genes)
        assert genome is not None
        codes, keys = pd.factorize(
            genome.codes[lost] << 40 | (np.maximum(genome.positions[lost], 0) + WINDOW - 1) // WINDOW
        )
        names = [
            f"(no gene) chr{genome.chromosomes[key >> 40]}" + (f":{end - WINDOW + 1}-{end}" if end else "")
            for key, end in zip(keys, keys % 2**40 * WINDOW, strict=True)
        ]
        return _joined(genes, lost, pd.Categorical.from_codes(codes, pd.Index(names, dtype=str)))

    def _add_exons(self, exons: GeneFile, genes: Layer) -> None:
        """Divide each gene's variants among its exons, and a node for those in none."""
        assert self._genome is not None
        variant, row, table = overlaps(self._genome, exons, None)
        if "exon" not in table:
            raise DistgenError(
                f"{exons.name} names no exons. Give --exons a GTF, a GFF3, ANNOVAR's exonic_variant_function, "
                "or regions under the names of their genes."
            )
        self._require_shared(pd.Index(table["gene"].unique()), exons.name)
        gene_names = genes.nodes["name"]
        gene = pd.Index(gene_names).get_indexer(table["gene"])
        variant, row = variant[gene[row] >= 0], row[gene[row] >= 0]
        if not len(row):
            raise DistgenError(
                f"No input lies in an exon of {exons.name}. Check the genome build, or leave it out."
            )
        exon, names = pd.factorize(table["exon"])
        layer = self._along_genome("exon", names, variant, exon[row])
        pairs = genes.target << 32 | genes.source
        rest = ~np.isin(pairs, gene[row] << 32 | variant) & self.pass_through
        carriers = gene_names.where(is_pass_through(gene_names), "(no exon) " + gene_names)
        layer = _joined(layer, genes.source[rest], pd.Categorical.from_codes(genes.target[rest], carriers))
        owners = pd.concat([pd.Series(gene, table["exon"]), pd.Series(np.arange(len(carriers)), carriers)])
        owner = owners[~owners.index.duplicated()][layer.nodes["name"]]
        self._add(layer, len(names))
        self._add(
            _without_empty(Layer.of("gene", genes.nodes, np.arange(len(owner)), owner)), len(self._genes)
        )

    def _chromosomes(self, nodes: Indices) -> pd.Series:
        """ " chr17" or the like for each of these nodes of the top layer, or "" where that is unknown."""
        if self._genome is None:
            return pd.Series([""] * len(nodes), dtype=str)
        for layer in reversed(self.layers):
            nodes = layer.source[np.searchsorted(layer.target, nodes)]
        return " chr" + self.inputs["chromosome"].take(nodes).astype(str)

    def _check_sets(self, file: GeneSets, wired: pd.Index) -> None:
        genes = pd.Index(file.members["gene"].unique())
        self._require_shared(genes, file.name)
        if not genes.isin(wired).any():
            raise DistgenError(
                f"No set of {file.name} holds a gene that has an input, so the layer would be empty. The sets "
                f"have {examples(genes)}; the inputs lie in {examples(wired)}. Give other sets, or leave them out."
            )
        sets = file.members.drop_duplicates("set")
        if (sets["description"].isin(self._genes) & (sets["description"] != sets["set"])).mean() > 0.5:
            raise DistgenError(
                f"{file.name} has genes in its second column ({examples(sets['description'])}), which in a GMT "
                "is a description. Add a column after the name, with any text."
            )
        unknown = genes[~genes.isin(self._genes)]
        dates = genes[spoiled_symbols(genes.to_series()) & ~genes.isin(self._genes)]
        if len(unknown):
            self.notes.append(
                f"{len(unknown):,} of the {len(genes):,} genes of {file.name} are not in {self._genes_from} "
                f"({examples(unknown)})."
                + f" A spreadsheet has made dates or numbers of some: {examples(dates)}."
                * bool(len(dates))
            )

    def _require_shared(self, genes: pd.Index, origin: str) -> None:
        shared = genes.isin(self._genes).sum()
        if shared <= _LEAST_SHARED * min(len(genes), len(self._genes)):
            raise DistgenError(
                f"{origin} and {self._genes_from} name genes differently: they share {shared:,}. The first has "
                f"{examples(genes)}; the second has {examples(self._genes)}. Use symbols in both or IDs in both, "
                "of one species. --gene-column chooses the gene file's names."
            )


def compose(lower: Layer, upper: Layer) -> Layer:
    """`upper`, reading directly what `lower` reads."""
    first = np.searchsorted(lower.target, upper.source)
    counts = np.searchsorted(lower.target, upper.source, side="right") - first
    return Layer.of(
        upper.name, upper.nodes, lower.source[ranges(first, counts)], np.repeat(upper.target, counts)
    )


def _without_empty(layer: Layer) -> Layer:
    used = np.bincount(layer.target, minlength=len(layer.nodes)) > 0
    nodes = layer.nodes[used].reset_index(drop=True)
    return Layer(layer.name, nodes, layer.source, (np.cumsum(used) - 1)[layer.target])


def _joined(layer: Layer, source: Indices, parents: pd.Series | pd.Categorical) -> Layer:
    """The layer with a further edge from each of `source` to a new node, by the name in `parents`."""
    target, names = pd.factorize(parents)
    nodes = pd.concat([layer.nodes, pd.DataFrame({"name": pd.Series(names).astype(str)})])
    return Layer.of(
        layer.name, nodes, np.append(layer.source, source), np.append(layer.target, len(layer.nodes) + target)
    )
