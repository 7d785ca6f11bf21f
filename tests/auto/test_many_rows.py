"""More rows than suit the memory, with the limits lowered."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression

import hf_margctrl as mc
from hf_margctrl.data import row_cache
from hf_margctrl.models.linear import probes
from hf_margctrl.shortcuts import clusters


@pytest.fixture(autouse=True)
def little_memory(monkeypatch):
    monkeypatch.setattr(row_cache, "MOST_BYTES_IN_MEMORY", 10_000)
    monkeypatch.setattr(probes, "MOST_ROWS_IN_MEMORY", 1500)
    monkeypatch.setattr(clusters, "MOST_ROWS_AT_ONCE", 1500)


def vectors(n_rows, agreement, seed):
    generator = np.random.default_rng(seed)
    labels, inputs = generator.integers(2, size=n_rows), generator.normal(size=(n_rows, 12)).astype(np.float32)
    cues = np.where(generator.random(n_rows) < agreement, labels, 1 - labels)
    inputs[:, :2] += np.column_stack([1.2 * (2 * labels - 1), 4 * (2 * cues - 1)])
    return inputs, labels


def test_a_head_from_disk_is_scikit_learns_on_all_the_rows():
    inputs, labels = vectors(6000, 0.7, 0)
    fitter = probes.Probes(inputs, labels, 2, True, 0, torch.device("cpu"))
    assert isinstance(fitter.points, np.memmap)
    sampled = fitter.fit(1e-7).head
    whole = fitter.fit_on_all_rows(sampled, 1e-7, None, np.ones(len(labels)), None)
    expected = LogisticRegression(C=1e6, tol=1e-8).fit(inputs, labels)
    errors = [
        np.abs(head[1] - head[0] - np.append(expected.coef_, expected.intercept_)).max() for head in (sampled, whole)
    ]
    assert errors[1] < 0.05 < errors[0]


def test_auto_trains_out_a_cue_that_it_found_in_one_share_of_the_rows():
    inputs, labels = vectors(6000, 0.95, 0)
    run = mc.train(pd.DataFrame({"inputs": list(inputs), "label": labels}), loss="auto", discover=False)
    against, truth = vectors(1000, 0, 1)
    # By the first number alone, 88% can be right. Plain logistic regression follows the second.
    assert (run.predict(against)["prediction"].astype(int) == truth).mean() > 0.8
    assert LogisticRegression().fit(inputs, labels).score(against, truth) < 0.65
