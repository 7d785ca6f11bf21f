"""The suite's table, and what each of its methods may know."""

import runpy
import sys
from pathlib import Path

import pandas as pd
import pytest

FOLDER = Path(__file__).parents[2] / "recipes" / "suite"


@pytest.fixture
def suite(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    # Other recipes have helpers of the same names.
    others = {name: sys.modules.pop(name) for name in ("runs", "tasks") if name in sys.modules}
    yield runpy.run_path(str(FOLDER / "suite.py")) | vars(sys.modules.pop("runs")) | vars(sys.modules.pop("tasks"))
    sys.modules.update(others)


def test_a_share_is_of_the_gap_to_the_best_oracle_and_at_most_all_of_it(suite):
    worst = {"auto": 0.5, "named": 0.9, "true-groups": 0.6, "randomised": 0.8}
    records = pd.DataFrame({"task": "t", "seed": 0, "method": list(worst), "worst": list(worst.values())})
    _, row, means = suite["suite_table"](records.assign(erm_worst=[0.2, 0.1, None, 0.8]))
    assert row == ["t", "20.0", "50.0 ± 0.0 (50%)", "90.0 ± 0.0 (100%)", "80.0"]
    assert means[2:4] == ["**50%**", "**100%**"]


def test_only_the_oracles_and_forty_marked_rows_know_the_truth(suite):
    task = suite["make_task"]("subtype", Path(), 0)
    auto, marked, oracle = (suite["training_rows"](task, method, 0)[0] for method in ("auto", "marked", "group-dro"))
    assert list(auto) == ["inputs", "label"] and (marked["marked_kind"] != "").sum() == 40
    assert oracle["group"].tolist() == task.seen["kind"].tolist()
