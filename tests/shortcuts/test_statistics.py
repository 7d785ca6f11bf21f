"""The engine's tests and fits, against scipy, scikit-learn and brute force."""

from itertools import combinations, product

import numpy as np
import pytest
import torch
from scipy.stats import binomtest, fisher_exact
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from hf_margctrl.metrics.odds import log_odds_from
from hf_margctrl.models.linear.probes import Probes
from hf_margctrl.shortcuts.statistics import Crosstabs, separation, sign_test
from tests.auto.features import draw

CPU = torch.device("cpu")


@pytest.mark.parametrize("n_rows", [30, 20_000])
def test_one_class_gets_fishers_exact_test(n_rows):
    generator = np.random.default_rng(0)
    has_cue = generator.random(n_rows) < 0.4
    is_moved = generator.random(n_rows) < 0.3 + 0.05 * has_cue
    table = [[np.sum((has_cue == cue) & (is_moved == moved)) for moved in (True, False)] for cue in (True, False)]
    tables = Crosstabs.count(np.zeros(n_rows, dtype=int), has_cue, is_moved)
    assert tables.p_value() == pytest.approx(fisher_exact(table, alternative="greater").pvalue, rel=1e-6)
    assert tables.gap()[0] == pytest.approx(is_moved[has_cue].mean() - is_moved[~has_cue].mean())


def test_several_classes_get_the_share_of_shuffles_within_them():
    is_moved = np.array([1, 1, 0, 0, 0, 1, 1, 1, 0, 0, 0], dtype=bool)
    has_cue = np.array([1, 1, 0, 0, 0, 1, 1, 0, 1, 0, 0], dtype=bool)
    shuffles = product(combinations(range(5), 2), combinations(range(5, 11), 3))
    expected = np.mean([is_moved[[*first, *second]].sum() >= 4 for first, second in shuffles])
    assert Crosstabs.count(np.repeat([0, 1], [5, 6]), has_cue, is_moved).p_value() == pytest.approx(expected)


def test_the_sign_test_and_separation():
    assert sign_test(14, 5) == pytest.approx(binomtest(14, 19, alternative="greater").pvalue)
    high, low = np.random.default_rng(0).integers(5, size=(2, 40))
    assert separation(high, low) == pytest.approx(roc_auc_score([1] * 40 + [0] * 40, [*high, *low]))


def test_log_odds_are_each_parts_own_class_shares():
    values = np.tile([0] * 10 + [1] * 10, 2000)
    labels = np.concatenate([np.tile([0] * 9 + [1] * 9 + [0] * 2, 1000), np.tile([0, 1], 10_000)])
    parts = np.repeat([0, 1], 20_000)
    shares = np.exp(log_odds_from(values, labels, parts, 2))
    np.testing.assert_allclose(shares[[0, 10, 20_000]], [[0.9, 0.1], [0.2, 0.8], [0.5, 0.5]], atol=1e-3)
    np.testing.assert_allclose(np.exp(log_odds_from(values, labels, parts, 2, strength=0))[10], [0.55, 0.45], atol=1e-3)


@pytest.mark.parametrize(("n_classes", "is_large"), [(2, False), (3, False), (3, True)])
def test_a_head_is_scikit_learns_logistic_regression(n_classes, is_large, monkeypatch):
    if is_large:
        monkeypatch.setattr("hf_margctrl.models.linear.probes.LOGITS_OF_A_LARGE_TASK", 1)
        monkeypatch.setattr("hf_margctrl.models.linear.fitting.LOGITS_AT_ONCE", 1)
        monkeypatch.setattr("hf_margctrl.models.linear.fitting.FEWEST_ROWS_AT_ONCE", 150)
    features, labels, _ = draw(400, loudness=1, n_classes=n_classes)
    features = (features + 2) / np.sqrt(features.var(axis=0).mean())
    probes = Probes(features, labels, n_classes, True, 0, CPU)
    fit = probes.fit(0.05, log_odds=np.zeros((400, n_classes)))
    head, held_out = fit.head, fit.held_out
    # With two classes the weights are half and minus half of theirs, so the same penalty counts half.
    inverse = 1 / (0.05 * (1 if n_classes == 2 else 2))

    def theirs(rows):
        return LogisticRegression(C=inverse / rows.sum(), tol=1e-8).fit(features[rows], labels[rows])

    ours = torch.as_tensor(features @ head[:, :-1].T + head[:, -1]).softmax(dim=1)
    np.testing.assert_allclose(ours, theirs(labels >= 0).predict_proba(features), atol=0.01)
    fold = probes.folds == 1
    ours = torch.as_tensor(held_out[fold]).softmax(dim=1)
    np.testing.assert_allclose(ours, theirs(~fold).predict_proba(features[fold]), atol=0.01)


def test_a_fit_that_is_late_stops_with_a_head_that_has_learnt_something():
    features, labels, _ = draw(400, n_classes=3)
    asked = []
    held_out = Probes(features, labels, 3, True, 0, CPU).fit(1e-4, is_late=lambda: not asked.append(True)).held_out
    assert len(asked) < 5 and (held_out.argmax(axis=1) == labels).mean() > 0.85
