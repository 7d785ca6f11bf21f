import os
from pathlib import Path

import pytest

RECIPES = Path(__file__).parents[2] / "recipes"


@pytest.fixture
def recipes(monkeypatch):
    monkeypatch.syspath_prepend(RECIPES)
    monkeypatch.setattr(os, "environ", os.environ.copy())  # importing them sets variables


def test_a_check_that_raises_or_dies_is_a_failure_of_its_own(recipes, tmp_path):
    from speed import gpu_check

    raised = gpu_check.isolated(tmp_path / "raised", 600, "math:sqrt", -1)
    died = gpu_check.isolated(tmp_path / "died", 600, "os:_exit", 7)
    assert (raised.status, raised.note.partition(":")[0]) == ("failed", "ValueError")
    assert (died.status, died.note) == ("failed", "ended with status 7")


def test_a_check_fails_when_the_saved_model_is_not_the_one_that_was_scored(recipes, tmp_path):
    from safetensors.torch import load_file, save_file
    from speed import gpu_cases, gpu_inputs

    gpu_inputs.write_table(tmp_path / "table.csv", 200)
    case = gpu_cases.Case(tmp_path, tmp_path, small=True)
    run = gpu_cases.trains(case, "linear")
    save_file({name: -own for name, own in load_file(run / "model.safetensors").items()}, run / "model.safetensors")
    with pytest.raises(AssertionError, match="probabilities differ"):
        gpu_cases.assert_reproduced(run, case.flags("linear"))
