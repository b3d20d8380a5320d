"""Neural networks: sparse layers on 2-bit genotypes, minibatches, and the one loop that trains them all."""
