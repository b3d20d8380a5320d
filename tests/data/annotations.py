"""One small genome, with its genes written in every format."""

import numpy as np
import pandas as pd

from distgen.data.genotypes import genotypes_from_array

# B overlaps A, and D holds no variant.
GENES = [
    ("A", "1", 100, 200),
    ("B", "1", 200, 400),
    ("C", "2", 100, 150),
    ("D", "2", 900, 950),
    ("E", "X", 10, 20),
]
EXONS = [("A", "1", 100, 120), ("A", "1", 190, 200), ("B", "1", 390, 400), ("C", "2", 100, 150)]
SITES = [
    ("1", 99),
    ("1", 100),
    ("1", 150),
    ("1", 200),
    ("1", 400),
    ("1", 401),
    ("2", 150),
    ("2", 300_000),
    ("X", 15),
]
VARIANTS = pd.DataFrame(SITES, columns=["chromosome", "position"]).assign(
    id=[f"rs{i}" for i in range(9)], ref="G", alt="A"
)
GENES_OF = {"rs1": "A", "rs2": "A", "rs3": "AB", "rs4": "B", "rs6": "C", "rs8": "E"}
PAIRS = {(variant, gene) for variant, genes in GENES_OF.items() for gene in genes}
TABLE = pd.DataFrame(GENES, columns=["gene", "chromosome", "start", "end"])


def genotypes(variants=VARIANTS, n_samples=12):
    return genotypes_from_array(
        np.random.default_rng(0).integers(0, 3, (len(variants), n_samples)), variants=variants
    )


def edges(topology, level=0):
    """A layer's edges by name."""
    layer, below = topology.layers[level], topology.layers[level - 1].nodes if level else topology.inputs
    return set(zip(below["name"].take(layer.source), layer.nodes["name"].take(layer.target), strict=True))


def write(folder, name, text):
    (folder / name).write_text(text, encoding="utf-8", newline="")
    return folder / name


def _lines(template, rows=GENES):
    return "".join(template.format(n=n, c=c, s=s, e=e, z=s - 1) + "\n" for n, c, s, e in rows)


def _sites(template, none, separator):
    rows = VARIANTS.assign(genes=[separator.join(GENES_OF.get(name, [none])) for name in VARIANTS["id"]])
    return "".join(template.format(**row) + "\n" for row in rows.to_dict("records"))


def _consequences(template):
    rows = VARIANTS.assign(gene=[list(GENES_OF.get(name, "-")) for name in VARIANTS["id"]]).explode("gene")
    return "".join(template.format(**row) + "\n" for row in rows.to_dict("records"))


_GTF = '{c}\tx\t%s\t{s}\t{e}\t.\t+\t.\tgene_id "ENSG{n}"; transcript_id "T{n}"; gene_name "{n}"; gene_biotype "coding";'
FORMATS = {
    "genes.gtf": "#!genome-build GRCh38.p14\n" + _lines(_GTF % "gene") + _lines(_GTF % "exon", EXONS),
    "transcripts.gtf": _lines("chr" + _GTF % "transcript"),
    "exons_only.gtf": _lines(_GTF.replace("{e}", "{s}") % "exon")
    + _lines(_GTF.replace("{s}", "{e}") % "exon"),
    "genes.gff3": "##gff-version 3\n"
    + _lines(
        "{c}\tx\tgene\t{s}\t{e}\t.\t-\t.\tID=gene:ENSG{n};Name={n}\n{c}\tx\tmRNA\t{s}\t{e}\t.\t-\t.\tID=t{n};Parent=gene:ENSG{n};Name={n}-201\n###"
    )
    + _lines("{c}\tx\texon\t{s}\t{e}\t.\t-\t.\tParent=t{n};Name=ENSE{s}", EXONS)
    + "##FASTA\n>1\nACGT\n",
    "genes.bed": _lines("chr{c}\t{z}\t{e}\t{n}"),
    "bed6.txt": _lines("chr{c}\t{z}\t{e}\t{n}\t0\t+"),
    "track.txt": 'track name="genes"\n' + _lines("chr{c}\t{z}\t{e}\t{n}"),
    "glist": _lines("{c} {s} {e} {n}").replace("X", "23"),
    "magma.loc": _lines("77{s}\t{c}\t{s}\t{e}\t+\t{n}"),
    "biomart.csv": "Gene stable ID,Gene start (bp),Gene end (bp),Gene name,Chromosome/scaffold name\r\n"
    + _lines("ENSG{n},{s},{e},{n},{c}\r"),
    "ucsc.txt": "#name\tchrom\ttxStart\ttxEnd\tname2\n"
    + _lines("NM_{s}\tchr{c}\t{z}\t{e}\t{n}\nNM_0{s}\tchr{c}\t{s}\t{e}\t{n}"),
    "x.variant_function": _sites(
        "intronic\t{genes}\t{chromosome}\t{position}\t{position}\tG\tA\t0", "NONE(dist=NONE)", ","
    ),
    "multianno.txt": "Chr\tStart\tEnd\tRef\tAlt\tFunc.refGene\tGene.refGene\tGeneDetail.refGene\n"
    + _sites("{chromosome}\t{position}\t{position}\tG\tA\tintronic\t{genes}\t.", "NONE", ";"),
    "vep.txt": "## ENSEMBL VARIANT EFFECT PREDICTOR\n#Uploaded_variation\tLocation\tAllele\tGene\tExtra\n"
    + _consequences("{id}\t{chromosome}:{position}\tA\tENSG{gene}\tIMPACT=LOW;SYMBOL={gene}").replace(
        "ENSG-", "-"
    ),
    "vep.vcf": '##fileformat=VCFv4.2\n##INFO=<ID=CSQ,Description="VEP. Format: Allele|SYMBOL|Gene">\n#CHROM\tPOS\n'
    + _sites("{chromosome}\t{position}\t{id}\tG\tA\t.\t.\tAC=1;CSQ=A|{genes}|", "", "|,A|"),
}
