import re
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from distgen.report.figures import plot_class_rocs, plot_roc
from distgen.report.manhattan import plot_manhattan
from distgen.report.networks import top_nodes
from distgen.report.page import write_report
from distgen.report.sunburst import plot_sunburst
from distgen.report.tables import cautions, sections, top_sections, training_section

ODD = "<script>$x^{2$"
IMPORTANCE = pd.DataFrame(
    [
        ("gene", ODD, 0.3, "10", 500),
        ("gene", "B", 0.1, "2", 900),
        ("gene", "C", 0.1, "2", 100),
        ("gene", "(no gene) chr2", 0.5, "2", 300),
        ("pathway", ODD, 0.375, None, None),
        ("pathway", "Q", 0.125, None, None),
        ("pathway", "(no pathway) chr2", 0.5, None, None),
    ],
    columns=["layer", "name", "importance", "chromosome", "position"],
)
EDGES = pd.DataFrame(
    {
        "layer": "pathway",
        "source": [ODD, "B", "B", "C"],
        "target": [ODD, ODD, "Q", "Q"],
        "importance": [0.3, 0.075, 0.025, 0.1],
    }
)


@pytest.fixture
def drawn(monkeypatch):
    """The axes of each figure that is saved."""
    axes, save = [], Figure.savefig
    monkeypatch.setattr(
        Figure,
        "savefig",
        lambda figure, *given, **options: (save(figure, *given, **options), axes.extend(figure.axes)),
    )
    return axes


def test_genes_stand_at_their_places(drawn):
    plot_manhattan(IMPORTANCE[:4], "gene")
    assert [text.get_text() for text in drawn[0].texts] == ["C", "B", ODD]
    assert [text.get_text() for text in drawn[0].get_xticklabels()] == ["2", "10"]
    grey, (left, right, _) = drawn[0].lines[0].get_xdata()[0], drawn[0].lines[-1].get_xdata()
    assert (grey - left) / (right - left) == pytest.approx(0.25)


def test_many_variants_make_a_small_plot_with_labels_apart(drawn):
    importance = np.random.default_rng(0).random(500_000) ** 9
    importance[-10:] = 2
    numbers = np.arange(len(importance))
    nodes = pd.DataFrame(
        {"name": numbers, "importance": importance, "chromosome": "1", "position": numbers + 1}
    )
    assert len(plot_manhattan(nodes, "variant").svg) < 600_000
    assert [text.get_text() for text in drawn[0].texts] == list(map(str, numbers[-10:]))
    assert (
        min(abs(a.get_position()[0] - b.get_position()[0]) for a, b in combinations(drawn[0].texts, 2))
        > 0.029
    )


def test_the_sunburst_divides_each_parent(drawn):
    assert "carry 50%" in plot_sunburst(IMPORTANCE, EDGES).caption
    assert [wedge.theta2 - wedge.theta1 for wedge in drawn[0].patches] == pytest.approx(
        [270, 90, 216, 54, 72, 18]
    )
    assert [text.get_text() for text in drawn[0].get_legend().texts] == [f"{ODD} (37.5%)", "Q (12.5%)"]
    assert plot_sunburst(IMPORTANCE.assign(importance=0.0), EDGES) is None


def test_the_twin_ceiling_and_a_curve_for_each_class(drawn):
    classes = np.arange(300) % 3
    plot_roc(1.0 * (classes == 0), -classes, who="all", concordance=0.5, prevalence=0.01)
    assert drawn[0].lines[-1].get_xydata().tolist() == [[0.01, 0.5]]
    plot_class_rocs(classes, np.eye(3)[[0, 2, 1]][:, classes], ["a", "_b", ODD], who="all")
    areas = [np.trapezoid(line.get_ydata(), line.get_xdata()) for line in drawn[1].lines[1:]]
    assert areas == pytest.approx([1, 0.25, 0.25], abs=0.06)


def test_the_page(tmp_path):
    summary = {
        "trait": {"name": "y", "kind": "quantitative", "transform": None},
        **{"samples": 9, "variants": 4, "metrics": {}, "samples_left_out": {}, "variants_left_out": {}},
        **{"inputs": [], "options": {}, "versions": {}, "command": None},
        "top_nodes": top_nodes(IMPORTANCE),
        "training": {
            "best_epoch": 1,
            "history": [{"epoch": 1, "train_loss": 1.0, "validation_loss": None}],
            "candidates": [{"lr": 0.01, "l1": 0.0, "validation_loss": 0.5, "epochs": 1, "chosen": True}],
        },
    }
    shown = sections(summary)
    assert shown["top gene"].rows == [
        [ODD, "10:500", "0.3000"],
        ["B", "2:900", "0.1000"],
        ["C", "2:100", "0.1000"],
    ]
    assert shown["training"].rows == [["1 (chosen)", "0.01", "0", "0.5000", "1"]]
    write_report(tmp_path / "r.html", "Network", summary, {}, {"importance": IMPORTANCE, "edges": EDGES})
    page = (tmp_path / "r.html").read_text()
    assert "<script>" not in page and "&lt;script&gt;$x^{2$" in page
    assert len(re.findall("<img", page)) == 3


def test_nodes_of_no_importance_are_not_ranked():
    importance = IMPORTANCE.assign(importance=[0, 0.5, 0, 0.5, 0, 0, 1])
    shown = top_sections({"top_nodes": top_nodes(importance), "metrics": {}})
    assert shown["top gene"].rows == [["B", "2:900", "0.5000"]]
    assert not shown["top pathway"].rows and shown["top pathway"].notes[0] == "No pathway has any importance."


@pytest.mark.parametrize(
    ("test", "noise"),
    [
        ({"auc": 0.41}, True),
        ({"auc": 0.7}, False),
        ({"r2": -0.1}, True),
        ({"r2": 0.1}, False),
        ({"r2": None}, False),
    ],
)
def test_the_ranks_of_a_model_that_does_not_predict_are_doubted(test, noise):
    shown = top_sections({"top_nodes": top_nodes(IMPORTANCE), "metrics": {"test": test}})
    assert ("may be noise" in shown["top gene"].notes[-1]) == noise


def test_a_control_and_a_run_cut_short_say_so():
    assert "wired at random" in cautions({"options": {"rewire": True}})[0]
    assert not cautions({"options": {"rewire": False}})
    assert "--epochs" in training_section({"training": {"stopped": "epoch limit"}}).notes[0]
    assert not training_section({"training": {"stopped": "converged"}}).notes
