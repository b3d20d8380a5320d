"""The genes of a simulation on existing genotypes."""

import pandas as pd

from distgen.data import annotations
from distgen.data.tables import Table, TableSource, examples, without_credentials
from distgen.errors import DistgenError


def read_genes(source: TableSource, variants: pd.DataFrame) -> pd.DataFrame:
    """The columns gene, chromosome, start and end of any gene file, for use with `variants`."""
    genes = annotations.read_genes(source).rename(columns={"name": "gene"})
    chromosomes = variants["chromosome"].unique()
    if not genes["chromosome"].isin(chromosomes).any():
        name = (
            Table(source, "--genes").name
            if isinstance(source, pd.DataFrame)
            else without_credentials(str(source))
        )
        raise DistgenError(
            f"{name} has no gene on a chromosome of the genotypes ({examples(chromosomes)}). "
            "Give a gene file that names the chromosomes as they do."
        )
    return genes
