"""What a spreadsheet makes of IDs and names. Each pattern is for a whole cell, in Python's and Arrow's syntax."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_MONTH = "(jan|feb|mar|mär|mrz|apr|ma[iy]|ju[nl]|aug|sep|o[ck]t|nov|de[cz]|déc|dic)"
#: MARCH1, SEPT2 or the ID 1-2 as a date, in the usual languages and orders.
DATE = (
    rf"(?i:\d\d?(-|\. ?| |/){_MONTH}[a-z]{{0,6}}\.?([-/ ]\d+)?|{_MONTH}[- ]\d\d"
    r"|(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d)?\d\d)( 0?0:00(:00)?)?)"
)
#: 123456789012, or RIKEN's 2310009E13, as a number cut to a few digits.
ROUNDED = r"\d([.,]\d+)?E\+\d+"
#: A failed formula, or a number in too narrow a column.
ERROR = r"#(N/A|NV|NAME\?|(REF|VALUE|DIV/0|NUM|NULL|SPILL|CALC|WERT|BEZUG|ZAHL)!|##+)"
#: The name of a row that sums up the others.
TOTAL = r"(?i:(grand )?total|sum|mean|average):?"
# A date of this century in a cell that is formatted as a number.
_DAY_NUMBER = r"(3[6-9]|[45]\d)\d{3}"


def spoiled_symbols(names: pd.Series) -> NDArray[np.bool_]:
    """Whether each gene's name is a date or a rounded number. Where most are numbers, as Entrez's, they are IDs."""
    names = names.astype(str)
    numbers = f"|{_DAY_NUMBER}" * bool(names.str.isdecimal().mean() < 0.5)
    return names.str.fullmatch(f"(?:{DATE}|{ROUNDED}{numbers})").to_numpy(bool)
