"""Inferring a cue, fitting heads, and the rule that chooses, on generated features whose truth is known."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score

from hf_margctrl.cues.mixtures import infer_cues
from hf_margctrl.heads.probes import Components, Probes
from hf_margctrl.metrics.odds import log_odds_from
from hf_margctrl.repairing.choice import Judge, Trial, decide, proven_shortcuts
from tests.auto.features import draw

CPU = torch.device("cpu")


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_planted_cue_is_recovered_on_new_rows_without_their_labels(n_classes):
    features, labels, _ = draw(1500, n_classes=n_classes)
    components = Components.of(features)
    cue = infer_cues(components(features), labels, n_classes, seed=0)[0]
    new, _, places = draw(600, agreement=1 / n_classes, n_classes=n_classes, seed=1)
    assert adjusted_rand_score(places, cue.values_of(components(new))) > 0.95


@pytest.mark.parametrize("seed", range(5))
def test_two_gaussian_classes_have_no_cue(seed):
    features, labels, _ = draw(1000, loudness=0, seed=seed)
    assert infer_cues(Components.of(features)(features), labels, 2, seed) == []


def test_log_odds_are_each_parts_own_class_shares():
    values = np.tile([0] * 10 + [1] * 10, 2000)
    labels = np.concatenate([np.tile([0] * 9 + [1] * 9 + [0] * 2, 1000), np.tile([0, 1], 10_000)])
    parts = np.repeat([0, 1], 20_000)
    shares = np.exp(log_odds_from(values, labels, parts, 2))
    np.testing.assert_allclose(shares[[0, 10, 20_000]], [[0.9, 0.1], [0.2, 0.8], [0.5, 0.5]], atol=1e-3)
    np.testing.assert_allclose(np.exp(log_odds_from(values, labels, parts, 2, strength=0))[10], [0.55, 0.45], atol=1e-3)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_head_is_scikit_learns_logistic_regression(n_classes):
    features, labels, _ = draw(400, loudness=1, n_classes=n_classes)
    features = (features + 2) / np.sqrt(features.var(axis=0).mean())
    head, held_out = (probes := Probes(features, labels, n_classes, True, 0, CPU)).fit(0.05)
    # With two classes the weights are half and minus half of theirs, so the same penalty counts half.
    inverse = 1 / (0.05 * (1 if n_classes == 2 else 2))

    def theirs(rows):
        return LogisticRegression(C=inverse / rows.sum(), tol=1e-8).fit(features[rows], labels[rows])

    ours = torch.as_tensor(features @ head[:, :-1].T + head[:, -1]).softmax(dim=1)
    np.testing.assert_allclose(ours, theirs(labels >= 0).predict_proba(features), atol=0.01)
    fold = probes.folds == 2
    ours = torch.as_tensor(held_out[fold]).softmax(dim=1)
    np.testing.assert_allclose(ours, theirs(~fold).predict_proba(features[fold]), atol=0.01)


def trials_with(accuracies, sizes=(100, 900)):
    """Two classes alike. Each trial has an accuracy on the rows against a cue, and one on the rows with it."""
    labels, agrees = np.repeat([0, 1], sum(sizes)), np.tile(np.repeat([False, True], sizes), 2)
    ranks = np.tile(np.concatenate([np.arange(size) / size for size in sizes]), 2)
    trials = []
    for number, (against, along) in enumerate(accuracies):
        correct = ranks < np.where(agrees, along, against)
        trials.append(Trial(str(number), not number, np.where(correct, labels, 1 - labels), correct, number and 1))
    return trials, labels, Judge.of_cue(labels, agrees)


@pytest.mark.parametrize(
    ("erm", "adjusted", "sizes", "is_shortcut"),
    [
        ((0.6, 0.99), (0.92, 0.93), (100, 900), True),
        ((0.6, 0.99), (0.92, 0.93), (4, 900), False),  # too few rows go against it
        ((0.05, 0.95), (0.5, 0.85), (100, 900), False),  # the rows against it stay at chance: wrong labels
        ((0.7, 0.99), (0.85, 0.85), (100, 900), False),  # it costs about as much as it gains
        ((0.9, 0.95), (0.93, 0.95), (1000, 9000), False),  # a sure gain, but a small one
    ],
)
def test_what_counts_as_a_shortcut(erm, adjusted, sizes, is_shortcut):
    trials, labels, groups = trials_with([erm, adjusted], sizes)
    assert proven_shortcuts(trials, labels, {1: groups}) == [1] * is_shortcut
    decision = decide(trials, labels, None, [groups] * is_shortcut, worst_class=False)
    assert decision.erm is trials[0]
    if erm[1] > adjusted[1]:
        assert decision.chosen is trials[is_shortcut]


@pytest.mark.parametrize(("rival", "winner"), [((0.9, 0.901), 0), ((0.9, 0.9), 0), ((0.95, 0.95), 1)])
def test_without_a_shortcut_a_rival_must_clearly_beat_erm(rival, winner):
    trials, labels, _ = trials_with([(0.9, 0.9), rival])
    assert decide(trials, labels, None, [], worst_class=False).chosen is trials[winner]
