"""A short, seeded run of the simulation behind the figures in docs/results.md."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binomtest

from hf_margctrl.metrics import paired

RECIPE = runpy.run_path(str(Path(__file__).parents[2] / "recipes" / "coverage.py"))


def test_wilson_coverage_sums_the_chances_of_the_intervals_that_hold():
    holds = [low <= 0.9 <= high for low, high in (binomtest(k, 2).proportion_ci(method="wilson") for k in range(3))]
    assert RECIPE["wilson_coverage"](2, np.array([0.9])) == pytest.approx(np.dot(holds, [0.01, 0.18, 0.81]))


@pytest.mark.parametrize("n_rows", [5, 20, 100])
@pytest.mark.parametrize("lowest", [0.5, 0.9])
def test_wilson_intervals_cover(n_rows, lowest):
    assert 0.93 <= RECIPE["wilson_coverage"](n_rows, np.linspace(lowest, 0.9999, 500)).mean() <= 0.97


@pytest.mark.parametrize("name", ["one clear worst group", "gaps as large as their noise", "the same, 30 rows a group"])
def test_paired_intervals_cover(monkeypatch, name):
    monkeypatch.setattr(paired, "RESAMPLES", 1000)
    coverage, _ = RECIPE["paired_coverage"](RECIPE["CASES"][name], trials=300)
    assert 0.93 <= coverage <= 0.99
