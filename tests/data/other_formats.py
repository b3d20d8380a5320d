"""Small files of the formats that `import` converts, written by hand or by each format's own library."""

import os
import struct
import zlib
from pathlib import Path

import bgen
import cyvcf2
import numpy as np
import pgenlib

HEADER = [
    "##fileformat=VCFv4.2",
    *(f"##contig=<ID={name}>" for name in ("1", "2", "10", "X", "chr1")),
    *(f'##FILTER=<ID={name},Description="">' for name in ("LowQual", "LowDP", "GENOTYPED", "GENOTYPED_ONLY")),
    *(f'##INFO=<ID={name},Number=1,Type=Float,Description="">' for name in ("R2", "ER2")),
    '##FORMAT=<ID=GT,Number=1,Type=String,Description="">',
    '##FORMAT=<ID=DP,Number=1,Type=Integer,Description="">',
    '##FORMAT=<ID=DS,Number=A,Type=Float,Description="">',
    '##FORMAT=<ID=GP,Number=G,Type=Float,Description="">',
]


def record(position, cells, *, chromosome="1", alt="A", filter_="PASS", info=".", format_="GT"):
    fixed = [
        chromosome,
        position,
        f"rs{chromosome}_{position // 100 - 1}",
        "G",
        alt,
        ".",
        filter_,
        info,
        format_,
    ]
    return "\t".join(map(str, [*fixed, *(cells.split() if isinstance(cells, str) else cells)]))


def records_of(dosages, *, first=0, chromosome="1"):
    """As `write_fileset` names the variants."""
    cells = np.array(["0/0", "0/1", "1|1", "./."])[dosages]
    return [record(100 * i + 100, row, chromosome=chromosome) for i, row in enumerate(cells, first)]


def vcf_text(records, people=None, header=HEADER):
    people = people or [f"p{i}" for i in range(records[0].count("\t") - 8)]
    columns = "\t".join(["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *people])
    return "\n".join([*header, columns, *records]) + "\n"


def bgzip(data, block=200):
    """Blocks that end anywhere in a line, and the empty one that closes the file."""
    parts = []
    for plain in [*(data[start : start + block] for start in range(0, len(data), block)), b""]:
        packed = zlib.compress(plain, wbits=-15)
        parts += [
            bytes.fromhex("1f8b08040000000000ff060042430200"),
            struct.pack("<H", len(packed) + 25),
            packed,
        ]
        parts.append(struct.pack("<II", zlib.crc32(plain), len(plain)))
    return b"".join(parts)


def write_vcf(path, records, **options):
    """Plain, bgzipped or BCF, as the name says."""
    path, text = Path(path), vcf_text(records, **options).encode()
    path.write_bytes(bgzip(text) if path.suffix == ".gz" else text)
    if path.suffix == ".bcf":
        source = cyvcf2.VCF(str(plain := path.rename(path.with_suffix(".text"))))
        writer = cyvcf2.Writer(str(path), source, mode="wb")
        writer.write_header()
        for each in source:
            writer.write_record(each)
        writer.close()
        plain.unlink()
    return path


def write_ped(prefix, dosages, cells=("G G", "G A", "A A", "0 0")):
    lines = [f"f{i} p{i} 0 0 1 {i}.50 " + " ".join(row) for i, row in enumerate(np.array(cells)[dosages.T])]
    Path(f"{prefix}.map").write_text("".join(f"1 rs1_{i} 0 {100 * i + 100}\n" for i in range(len(dosages))))
    Path(f"{prefix}.ped").write_text("\n".join(lines) + "\n")
    return Path(f"{prefix}.ped")


def write_pgen(prefix, values):
    """Of counts, of float dosages, or of pairs of alleles, of which there may be three. -1 is missing."""
    (n_variants, n_samples), path = values.shape[:2], Path(f"{prefix}.pgen")
    values, dosed, several = np.where(values < 0, -9, values), values.dtype.kind == "f", values.ndim == 3
    options = {"nonref_flags": False, "dosage_present": dosed, "allele_ct_limit": 2 + several}
    with pgenlib.PgenWriter(os.fsencode(path), n_samples, variant_ct=n_variants, **options) as writer:
        for row in values:
            if several:
                writer.append_alleles(row.astype(np.int32).ravel(), allele_ct=3)
            elif dosed:
                writer.append_dosages(row)
            else:
                writer.append_biallelic(row.astype(np.int8))
    lines = [f"1\t{100 * i + 100}\trs1_{i}\tG\t{'A,T' if several else 'A'}\n" for i in range(n_variants)]
    Path(f"{prefix}.pvar").write_text("".join(["##source=test\n#CHROM\tPOS\tID\tREF\tALT\n", *lines]))
    lines = [f"f{i}\tp{i}\t1\t{i}.50\n" for i in range(n_samples)]
    Path(f"{prefix}.psam").write_text("".join(["#FID\tIID\tSEX\tPHENO1\n", *lines]))
    return path


def write_bgen(prefix, variants, *, named=True, **options):
    """`variants` holds counts, or for each variant the writer's arguments."""
    if isinstance(variants, np.ndarray):
        variants = [{"genotypes": row} for row in np.vstack([np.eye(3), np.full(3, np.nan)])[variants]]
    path, people = Path(f"{prefix}.bgen"), [f"p{i}" for i in range(len(variants[0]["genotypes"]))]
    with bgen.BgenWriter(path, len(people), samples=people if named else [], **options) as writer:
        for i, given in enumerate(variants):
            given = {"alleles": ["G", "A"], "bit_depth": 16} | given
            given["genotypes"] = np.array(given["genotypes"], float)
            writer.add_variant(f"v{i}", f"rs1_{i}", "01", 100 * i + 100, **given)
    lines = [f"f{i} {person} 0\n" for i, person in enumerate(people)]
    Path(f"{prefix}.sample").write_text("".join(["ID_1 ID_2 missing\n0 0 0\n", *lines]))
    return path


WRITERS = {
    "ped": write_ped,
    "pgen": write_pgen,
    "bgen": write_bgen,
    **{
        name: lambda prefix, dosages, name=name: write_vcf(f"{prefix}.{name}", records_of(dosages))
        for name in ("vcf", "vcf.gz", "bcf")
    },
}
