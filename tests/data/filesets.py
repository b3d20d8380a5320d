"""Small filesets, written and read back without distgen's own packing."""

from pathlib import Path

import numpy as np


def random_dosages(n_variants, n_samples, seed=0):
    rng = np.random.default_rng(seed)
    return rng.choice(np.array([-1, 0, 1, 2], np.int8), (n_variants, n_samples), p=[0.1, 0.4, 0.3, 0.2])


def plain_pack(dosages, padding=0):
    """The .bed format: two bits a call, low bit first."""
    bits = np.array([[1, 1], [0, 1], [0, 0], [1, 0]], np.uint8)[dosages].reshape(len(dosages), -1)
    bits = np.pad(bits, ((0, 0), (0, -bits.shape[1] % 8)), constant_values=padding)
    return np.packbits(bits, axis=1, bitorder="little")


def plain_unpack(block, n_samples):
    bits = np.unpackbits(block, axis=1, bitorder="little")[:, : 2 * n_samples]
    return np.array([[2, 1], [-1, 0]])[bits[:, 0::2], bits[:, 1::2]]


def dosages_of(genotypes):
    return plain_unpack(genotypes.read(0, genotypes.n_variants), genotypes.n_samples)


def write_fileset(prefix, dosages, *, chromosome="1", fam=None, bim=None, padding=0):
    n_variants, n_samples = dosages.shape
    fam = fam or [f"f{i} p{i} 0 0 1 {i}.50" for i in range(n_samples)]
    bim = bim or [f"{chromosome}\trs{chromosome}_{i}\t0\t{100 * i + 100}\tA\tG" for i in range(n_variants)]
    Path(f"{prefix}.fam").write_text("\n".join(fam) + "\n", encoding="utf-8")
    Path(f"{prefix}.bim").write_text("\n".join(bim) + "\n", encoding="utf-8")
    Path(f"{prefix}.bed").write_bytes(b"\x6c\x1b\x01" + plain_pack(dosages, padding).tobytes())
    return str(prefix)
