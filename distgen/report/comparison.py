"""The tables and plots of a comparison of models."""

import math
from typing import Any

from distgen.report.figures import FAINT, INK, MARK, Plot, drawing, shortened
from distgen.report.tables import METRIC_NAMES, Section, Summary, left_out_section, number

#: The name of the covariates-only row.
BASELINE = "covariates"
_LOWER_IS_BETTER = ("mse", "error")


def comparison_sections(summary: Summary) -> dict[str, Section]:
    """In the order in which they are shown."""
    rows, metrics = summary["comparison"], _metrics(summary)
    names = [METRIC_NAMES[metric] for metric in metrics]
    deltas, decimals = [f"Δ {name}" for name in names], _decimals(summary)
    pairs: dict[str, list[str]] = {}
    for item in summary["differences"]:
        if item["against"] != BASELINE:
            pairs.setdefault(f"{item['model']} − {item['against']}", []).append(
                _difference(item, "delta", decimals[item["metric"]])
            )
    found = {
        "test": Section(
            f"Test set, {summary['sets']['test']:,} people",
            ["model", *names],
            [
                [row["model"], *(_estimate(row, f"test_{metric}", decimals[metric]) for metric in metrics)]
                for row in rows
            ],
            _test_notes(summary),
        ),
        "gain": Section(
            "Each model less the covariates alone",
            ["model", *deltas],
            [
                [row["model"], *(_difference(row, f"delta_{metric}", decimals[metric]) for metric in metrics)]
                for row in rows[1:]
            ],
            [
                "Differences are paired: both models are scored on each resample. A star marks an interval that "
                "excludes zero, with no correction for the number of comparisons."
            ],
        ),
        "pairs": Section(
            "Between models", ["pair", *deltas], [[name, *cells] for name, cells in pairs.items()]
        ),
        "training": Section(
            "Training set, in sample",
            ["model", "people", "variants" if summary["variants"] else "inputs", *names, "seconds"],
            [
                [
                    row["model"],
                    number(row["train_n"]),
                    number(row["variants"] or None),
                    *(number(row[f"train_{metric}"]) for metric in metrics),
                    f"{row['seconds']:,.2f}",
                ]
                for row in rows
            ],
            _training_notes(summary),
        ),
        "left_out": left_out_section(summary),
    }
    found["left_out"].notes.extend(
        f"{name} was not run: it {why}." for name, why in summary["models_left_out"].items()
    )
    return {name: section for name, section in found.items() if section.rows or section.notes}


def comparison_plots(summary: Summary) -> dict[str, list[Plot]]:
    """For the sections of the same names."""
    rows, metrics = summary["comparison"], _metrics(summary)
    # R² only rescales the MSE, so each section plots one of the two.
    return {
        "test": [_plot(rows, metric, "test") for metric in metrics[:2]],
        "gain": [
            _plot(rows[1:], metric, "delta") for metric in metrics if metric not in ("mse", "correlation")
        ],
    }


def _plot(rows: list[dict[str, Any]], metric: str, prefix: str) -> Plot:
    name, key = METRIC_NAMES[metric], f"{prefix}_{metric}"
    better = "lower" if metric in _LOWER_IS_BETTER else "higher"
    plot = Plot(
        f"Test {name} with its 95% interval (blue) and training {name} (red rings). Dashed: the covariates alone."
        if prefix == "test"
        else f"The change in test {name} from the covariates alone, with its paired 95% interval."
    )
    with drawing(plot, 4.5, 0.8 + 0.3 * len(rows)) as axes:
        if (reference := rows[0][key] if prefix == "test" else 0) is not None:
            axes.axvline(reference, color=FAINT, linestyle="--", linewidth=1)
        for place, row in enumerate(rows):
            if prefix == "test" and row[f"train_{metric}"] is not None:
                axes.plot(row[f"train_{metric}"], place, "o", color=MARK, fillstyle="none")
            if row[f"{key}_low"] is not None:
                axes.plot([row[f"{key}_low"], row[f"{key}_high"]], [place, place], color=INK)
            if row[key] is not None:
                axes.plot(row[key], place, "o", color=INK, markersize=5)
        axes.set_yticks(range(len(rows)), [shortened(row["model"], 20) for row in rows])
        axes.locator_params(axis="x", nbins=6)
        axes.set(
            ylim=(len(rows) - 0.5, -0.5), xlabel=f"{'Δ ' * (prefix == 'delta')}{name} ({better} is better)"
        )
    return plot


def _metrics(summary: Summary) -> list[str]:
    return list(dict.fromkeys(item["metric"] for item in summary["differences"]))


def _decimals(summary: Summary) -> dict[str, int]:
    """For each metric. The MSE is in the trait's units, and gets five digits at the covariates' level."""
    found = dict.fromkeys(_metrics(summary), 4)
    if mse := summary["comparison"][0].get("test_mse"):
        found["mse"] = max(0, 4 - math.floor(math.log10(mse)))
    return found


def _estimate(row: dict[str, Any], key: str, decimals: int) -> str:
    value, low, high = (
        None if row[name] is None else f"{row[name]:z.{decimals}f}"
        for name in (key, f"{key}_low", f"{key}_high")
    )
    return (value or "–") + (f" ({low}, {high})" if low else "")


def _difference(row: dict[str, Any], key: str, decimals: int) -> str:
    # As shown, so that two models that differ by rounding alone earn no star.
    low, high = (round(row[f"{key}_{end}"] or 0, decimals) for end in ("low", "high"))
    return _estimate(row, key, decimals) + ("*" if low > 0 or high < 0 else " ")


def _test_notes(summary: Summary) -> list[str]:
    drawn = summary["bootstrap"]
    units = f"set's {drawn['families']:,} families (by FID)" if drawn["unit"] == "families" else "people"
    notes = [
        f"In brackets, 95% intervals from {drawn['resamples']:,} resamples of the test {units}. They hold for "
        "these fitted models: another training set or seed would add to them.",
        "Every model includes the covariates."
        if summary["covariates"]
        else "There are no covariates, so that row predicts the training mean for everybody.",
    ]
    if "kinship" not in summary["options"]:
        if drawn["unit"] == "people" and drawn["families"] < summary["sets"]["test"]:
            notes.append(
                f"The test people have only {drawn['families']:,} FIDs. If those are families, the intervals are "
                "too narrow."
            )
        if count := drawn["sharing_fid_with_training"]:
            notes.append(
                f"{count:,} test people share an FID with people who were trained on. Relatives are easier to "
                "predict than strangers: --relatives keeps them out of the test set."
            )
    return notes


def _training_notes(summary: Summary) -> list[str]:
    rows, notes = summary["comparison"], []
    if len({row["train_n"] for row in rows}) > 1:
        notes.append(
            f"The networks tune on the {summary['sets']['validation']:,} validation people, and the other models "
            "train on them."
        )
    if len({row["variants"] for row in rows[1:]}) > 1:
        notes.append("The models read different variants, so a difference is not due to the method alone.")
    return [*notes, "Seconds are for fitting, tuning and predicting."]
