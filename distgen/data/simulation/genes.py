"""Reading a plain table of genes."""

import pandas as pd

from distgen.data.genotypes.chromosomes import spell
from distgen.data.tables import Table, TableSource, as_text, examples
from distgen.errors import DistgenError

_COLUMNS = ["gene", "chromosome", "start", "end"]


def read_genes(source: TableSource, variants: pd.DataFrame) -> pd.DataFrame:
    """The columns gene, chromosome, start and end of a table with a header, for use with `variants`."""
    table = Table(source, "--genes")
    header = [name.lstrip("#").lower() for name in table.head[0]] if table.head else []
    if absent := [name for name in _COLUMNS if name not in header]:
        raise DistgenError(
            f"{table.name} has no column named {absent[0]}. Give a table whose header holds gene, "
            "chromosome, start and end, with positions counted from 1."
        )
    cells = table.read([header.index(name) for name in _COLUMNS], header=True)
    genes = pd.DataFrame(
        {name: as_text(cells.iloc[:, place]).to_pandas().array for place, name in enumerate(_COLUMNS)},
        index=cells.index,
    )
    start, end = (pd.to_numeric(genes[name], errors="coerce") for name in ("start", "end"))
    placed = (start >= 0) & (start <= end) & (end < 2**39) & (start % 1 == 0) & (end % 1 == 0)
    sound = placed & (genes["gene"] != "") & (genes["chromosome"] != "")
    if not sound.all():
        line = sound.idxmin()
        raise DistgenError(
            f"{table.where(line)}: {examples(genes.loc[line], 4)} is no gene. Give a name, a chromosome, and "
            "a start and an end that are whole numbers, the start not after the end."
        )
    genes = genes.assign(
        chromosome=genes["chromosome"].map(spell), start=start.astype("int64"), end=end.astype("int64")
    )
    chromosomes = variants["chromosome"].unique()
    if not genes["chromosome"].isin(chromosomes).any():
        raise DistgenError(
            f"{table.name} has no gene on a chromosome of the genotypes ({examples(chromosomes)}). "
            "Give a gene table that names the chromosomes as they do."
        )
    return genes.reset_index(drop=True)
