"""Quality control: the statistics of people and variants, sexes, and LD pruning."""
