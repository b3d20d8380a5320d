"""Print the samples a second of a variant-gene-output network in plain PyTorch, on a batch already decoded."""

import sys
import time

import torch
from torch.nn import functional

BATCH = 64


def main(n_variants: int, n_genes: int) -> None:
    torch.manual_seed(0)
    calls = torch.randint(3, (BATCH, n_variants), dtype=torch.uint8)
    genes, labels = torch.randint(n_genes, (n_variants,)).sort().values, torch.rand(BATCH).round()
    inner, outer = ((0.03 * torch.randn(size)).requires_grad_() for size in (n_variants, n_genes))
    optimizer, seconds = torch.optim.Adam([inner, outer], fused=True), []
    for _ in range(9):
        start = time.perf_counter()
        optimizer.zero_grad()
        sums = torch.zeros(BATCH, n_genes).index_add(1, genes, calls.float() * inner)
        hidden = functional.batch_norm(sums.tanh(), None, None, training=True)
        functional.binary_cross_entropy_with_logits(hidden @ outer, labels).backward()
        optimizer.step()
        seconds.append(time.perf_counter() - start)
    print(BATCH / sorted(seconds[2:])[3])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
