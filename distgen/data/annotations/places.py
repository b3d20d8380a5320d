"""Where features such as methylation probes lie."""

import pandas as pd

from distgen.data.annotations.cells import Cells, spelled
from distgen.data.annotations.genes import CHROMOSOME
from distgen.data.tables import Table, TableSource, examples
from distgen.errors import DistgenError


def read_positions(source: TableSource, features: pd.Index) -> pd.DataFrame:
    """The `chromosome` and `position` of each of `features`. One that the table lacks is at 0 on chromosome 0."""
    cells = Cells(Table(source, "--positions"))
    name = cells.find("name", "feature", "id", "probe", "probeid", "ilmnid", "snp")
    chromosome, position = cells.find(*CHROMOSOME), cells.find("position", "pos", "bp", "mapinfo")
    if not (name and chromosome and position):
        raise DistgenError(
            f"{cells.name} begins with {examples(cells.labels, 6) or 'nothing'}. Give it a first line that names "
            "the columns name, chromosome and position."
        )
    names = cells.load(name, chromosome, position).text(name)
    cells = cells.take((names.isin(features) & ~cells.text(position, blank=True).isin(["", "NA"])).to_numpy())
    if cells.text(name).empty:
        raise DistgenError(
            f"{cells.name} places none of the features. It has {examples(names)}; the features are "
            f"{examples(features)}. Give both the same names."
        )
    cells.require(
        ~cells.text(name).duplicated(), name, "as an earlier line does. Give each feature one place"
    )
    places = pd.DataFrame(
        {"chromosome": spelled(cells.text(chromosome)), "position": cells.integers(position)}
    )
    places = places.set_axis(cells.text(name)).reindex(features).reset_index(drop=True)
    return places.fillna({"chromosome": "0", "position": 0}).astype({"position": "int64"})
