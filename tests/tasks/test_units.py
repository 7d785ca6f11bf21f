"""--split_by: ten rows for each patient, and labels that cannot be learnt."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import binomtest

import hf_margctrl as mc
from hf_margctrl.data.loading import load_task
from hf_margctrl.errors import InputError
from hf_margctrl.models.linear.probes import Probes
from hf_margctrl.results.stored import read_predictions

QUICK = {"max_steps": 60, "eval_steps": 30, "learning_rate": 0.05, "discover": False, "disable_tqdm": True}


def visits(n_patients=200, column="patient"):
    generator, patients = np.random.default_rng(0), np.arange(10 * n_patients) // 10
    inputs = generator.normal(size=(n_patients, 256))[patients] + 0.01 * generator.normal(size=(len(patients), 256))
    return pd.DataFrame({"inputs": inputs.tolist(), "label": patients % 2, column: [f"p{own}" for own in patients]})


def test_the_score_falls_to_chance_and_its_interval_counts_patients():
    assert mc.train(visits(), split_by="none", **QUICK).splits["test"].accuracy > 0.95
    run = mc.train(visits(), split_by="patient", **QUICK)
    assert 0.3 < run.splits["test"].accuracy < 0.7 and not run.record["dataset"]["warnings"]
    for group in mc.audit(predictions=run).splits["test"].groups:
        of_patients = binomtest(round(group.accuracy * group.n / 10), group.n // 10).proportion_ci()
        assert group.interval == pytest.approx(of_patients, abs=0.03)
    ours = read_predictions(run.folder)["test"]
    other = replace(ours, predictions=1 - ours.predictions)
    alone = replace(ours, units=None).difference_from(replace(other, units=None))
    assert np.ptp(ours.difference_from(other).interval) > 2.5 * np.ptp(alone.interval)


def test_no_patient_is_in_two_splits_or_two_folds():
    task = load_task(visits(), split_by="Patient")
    assert sum(len(set(rows["patient"])) for rows in task.splits.values()) == 200
    units = task.units("train")
    probes = Probes(
        np.eye(len(units), 3, dtype=np.float32), task.labels("train"), 2, True, 0, torch.device("cpu"), units
    )
    assert len(set(zip(units, probes.folds, strict=True))) == 140 and len(set(probes.folds)) == 5


@pytest.mark.parametrize("loss", ["auto", "dfr", "afr"])
def test_cross_validation_does_not_learn_the_patients_either(loss):
    flags = {"budget": 2} if loss == "auto" else {"select": "label-balanced"}
    assert mc.train(visits(), loss=loss, split_by="patient", **flags, **QUICK).record["selection"]["value"] < 0.8


def test_an_id_is_known_by_giving_the_label_away_whatever_it_is_called():
    assert load_task(visits(column="file")).split_by == "file"
    assert not load_task(visits(column="shop").assign(shop=np.arange(2000) % 51)).split_by


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"split": ["train", "test"] * 1000}, "share their 'patient' with training rows"),
        ({"patient": ["a", "b"] * 1000}, "too few"),
        ({"patient": [None, *range(1999)]}, "empty in 1 of the rows"),
    ],
)
def test_what_cannot_be_kept_apart_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        load_task(visits().assign(**changes), split_by="patient")
