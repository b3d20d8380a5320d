"""Options that several commands share, declared once, in groups.

A command takes a whole group as one parameter, annotated with the group's class. Field names are the
keywords of the Python API.
"""

from dataclasses import dataclass
from typing import Annotated, Any

from typer import Argument, Option


def option(panel: str | None, metavar: str | None, text: str, *names: str) -> Any:
    return Option(*names, help=text, metavar=metavar, rich_help_panel=panel)


class Group:
    """The base of every group of options."""


_GENO = "A VCF Zarr store, a PLINK prefix, a glob of filesets (one per chromosome), or a GenNet folder."
Geno = Annotated[list[str], Argument(metavar="GENO", help=_GENO)]
OptionalGeno = Annotated[list[str] | None, Argument(metavar="[GENO]", help=_GENO)]
Grm = Annotated[
    list[str] | None,
    option(None, "PREFIX", "A finished kernel in GCTA's format, beside or instead of GENO. May be repeated."),
]
Mgrm = Annotated[list[str] | None, option(None, "FILE", "A list of such prefixes, one on each line.")]
OutFolder = Annotated[str, option(None, "DIR", "The folder to write.")]
Overwrite = Annotated[bool, option(None, None, "Replace an earlier result.", "--overwrite")]
DryRun = Annotated[bool, option(None, None, "Print the plan: memory, scratch space and time.", "--dry-run")]
Seed = Annotated[int, Option(min=0, metavar="N", help="Makes every random choice repeat.")]
Build = Annotated[str | None, option(None, "NAME", "The genotypes' genome build, such as GRCh37.")]
Relatives = Annotated[
    list[str] | None,
    option(
        "Held-out people", "compute|FILE", "Relatives all train. Find them, or read KING's or PLINK's table."
    ),
]
Kinship = Annotated[float, option("Held-out people", "NUMBER", "People are relatives above this kinship.")]
Balance = Annotated[
    bool, option("Held-out people", None, "As many cases as controls in each set.", "--balance")
]
Features = Annotated[str | None, option(None, "FILE", "Real values, such as expression, instead of GENO.")]
Time = Annotated[str | None, option("Trait", "COLUMN", "For a curve: the times in a long --pheno table.")]
Covar = Annotated[list[str] | None, option("Covariates", "FILE", "A table of covariates. May be repeated.")]


@dataclass
class Filters(Group):
    keep: Annotated[list[str] | None, option("Filters", "FILE", "Keep only these people.")] = None
    remove: Annotated[list[str] | None, option("Filters", "FILE", "Leave out these people.")] = None
    extract: Annotated[list[str] | None, option("Filters", "FILE", "Keep only these variant IDs.")] = None
    exclude: Annotated[list[str] | None, option("Filters", "FILE", "Leave out these variant IDs.")] = None
    build: Build = None


@dataclass
class TraitOptions(Group):
    pheno: Annotated[str | None, option("Trait", "FILE", "A table of traits. By default, the .fam.")] = None
    trait: Annotated[
        list[str] | None,
        option("Trait", "NAME|NUMBER", "The column to use. knn, fnn and nn take several, or a glob."),
    ] = None
    na: Annotated[
        list[str] | None, option("Trait", "VALUE", "Also means missing. COLUMN=VALUE for one column.")
    ] = None
    case: Annotated[str | None, option("Trait", "VALUE", "The value that marks a case.")] = None
    quantitative: Annotated[
        bool, option("Trait", None, "Read the trait as numbers even if it looks binary.", "--quantitative")
    ] = False

    def __post_init__(self) -> None:
        vars(self)["trait"] = self.trait[0] if self.trait and len(self.trait) == 1 else self.trait or None


@dataclass
class KernelChoices(Group):
    kind: Annotated[
        list[str] | None,
        option(
            "Kernel",
            "NAMES",
            "From product (the default), polynomial, gaussian, ibs, dominance, car, identity.",
        ),
    ] = None
    coding: Annotated[str, option("Kernel", "standardized|centered|raw", "Of the genotypes.")] = (
        "standardized"
    )
    weights: Annotated[str | None, option("Kernel", "FILE", "Variant IDs and their weights.")] = None
    groups: Annotated[
        str | None,
        option("Kernel", "chromosome|maf|FILE", "A kernel for each. FILE has variant IDs and groups."),
    ] = None
    offset: Annotated[float, option("Kernel", "C", "Of the polynomial kernel (C + K)^D.")] = 1.0
    power: Annotated[int, option("Kernel", "D", "Of the polynomial kernel.")] = 2
    bandwidth: Annotated[float, option("Kernel", "SIGMA", "Of the Gaussian kernel.")] = 1.0
    gamma: Annotated[
        float | None,
        option("Kernel", "NUMBER", "Of the car kernel. By default the variants' mean correlation."),
    ] = None
    missing: Annotated[
        str,
        option(
            "Kernel",
            "mean|pairwise",
            "Give a missing call the mean, or divide by the calls in common as GCTA does.",
        ),
    ] = "mean"
    precision: Annotated[
        str,
        option(
            "Kernel",
            "auto|fast|full",
            "fast: int8 products and random traces. auto: full where that is cheap.",
        ),
    ] = "auto"

    def keywords(self, kind: str = "kind") -> dict[str, Any]:
        """With --kind under this name."""
        others = {name: value for name, value in vars(self).items() if name != "kind"}
        return {kind: ",".join(self.kind or ["product"]), **others}


@dataclass
class DesignOptions(Group):
    transform: Annotated[str | None, option("Trait", "rank-normal", "Fitted on the training people.")] = None
    covar: Covar = None
    covar_name: Annotated[
        list[str] | None,
        option("Covariates", "NAMES", "Columns or globs; from --pheno if there is no --covar."),
    ] = None
    categorical: Annotated[list[str] | None, option("Covariates", "NAMES", "Columns of numeric codes.")] = (
        None
    )
    pcs: Annotated[int, option("Covariates", "N", "Add principal components of the training people.")] = 0
    pc_extract: Annotated[
        list[str] | None, option("Covariates", "FILE", "The variants for --pcs, such as a pruned list.")
    ] = None


@dataclass
class RunOptions(Group):
    out: OutFolder
    test: Annotated[float, option("Held-out people", "FRACTION", "Hold out this share, stratified.")] = 0.0
    split: Annotated[str | None, option("Held-out people", "FILE", "IDs with a column `set`.")] = None
    relatives: Relatives = None
    kinship: Kinship = 0.0625
    balance: Balance = False
    seed: Seed = 0
    overwrite: Overwrite = False


@dataclass
class Resources(Group):
    threads: Annotated[int | None, option("Resources", "N", "By default, every core.")] = None
    memory: Annotated[
        str | None, option("Resources", "SIZE", "For each process, such as 8GB. By default, the machine's.")
    ] = None
    scratch: Annotated[
        str | None, option("Resources", "URL", "For what does not fit in memory, and to resume from.")
    ] = None
    device: Annotated[
        str | None,
        option("Resources", "auto|cpu|cuda", "By default, a GPU for large kernels if there is one."),
    ] = None
    cluster: Annotated[
        str | None, option("Resources", "ray|ray://…|tcp://…", "A Ray cluster, or a Dask scheduler.")
    ] = None
    workers: Annotated[int | None, option("Resources", "N", "How many of the cluster's workers.")] = None
