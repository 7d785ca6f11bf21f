"""Inferring a cue, fitting heads, and the rule that chooses, on generated features whose truth is known."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score

from hf_margctrl.cues.crossings import find_crossings
from hf_margctrl.cues.mixtures import infer_cues
from hf_margctrl.data.batches import Rows, VectorInputs
from hf_margctrl.heads.probes import Components, Probes
from hf_margctrl.metrics.odds import log_odds_from
from hf_margctrl.repairing import proof
from hf_margctrl.repairing.choice import Judge, Trial, decide
from hf_margctrl.repairing.leads import Marked
from hf_margctrl.repairing.pool import Pool
from hf_margctrl.repairing.suspects import DISTINCT, FAINT, Suspect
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


@pytest.mark.parametrize(("n_classes", "agreement"), [(2, 0.99), (4, 0.95)])
def test_the_few_rows_that_cross_to_another_classs_value_are_found(n_classes, agreement):
    features, labels, places = draw(2000, agreement, n_classes=n_classes)
    crossing = find_crossings(Components.of(features)(features), labels)[0]
    crossed, found = places != labels, crossing.values != crossing.usual[labels]
    assert (crossed & found).sum() >= 0.9 * (crossed | found).sum()


@pytest.mark.parametrize("seed", range(3))
def test_a_subtype_of_one_class_is_no_crossing(seed):
    generator, labels = np.random.default_rng(seed), np.arange(2000) % 2
    features, is_subtype = generator.normal(size=(2000, 24)), (labels == 1) & (generator.random(2000) < 0.2)
    features[:, 0] += np.where(is_subtype, 0.2, 3 * labels - 1.5)
    features[:, 1] += 5 * is_subtype
    assert find_crossings(Components.of(features)(features), labels) == []


@pytest.mark.parametrize(("share", "is_a_split"), [(0.1, False), (0.42, True)])
def test_a_crossing_may_be_a_subtype_where_much_of_one_class_has_crossed(share, is_a_split):
    generator, labels = np.random.default_rng(0), np.arange(2000) % 2
    features, has_crossed = generator.normal(size=(2000, 12)), generator.random(2000) < np.where(labels, share, 0.08)
    features[:, :2] += np.column_stack([8 * (labels ^ has_crossed), 2 * labels])
    crossing = find_crossings(Components.of(features)(features), labels, [labels ^ has_crossed])[0]
    assert crossing.most_crossed == pytest.approx(share, abs=0.03) and crossing.splits_a_class == is_a_split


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
        monkeypatch.setattr("hf_margctrl.heads.probes.LOGITS_OF_A_LARGE_TASK", 1)
        monkeypatch.setattr("hf_margctrl.heads.fitting.LOGITS_AT_ONCE", 1)
        monkeypatch.setattr("hf_margctrl.heads.fitting.FEWEST_ROWS_AT_ONCE", 150)
    features, labels, _ = draw(400, loudness=1, n_classes=n_classes)
    features = (features + 2) / np.sqrt(features.var(axis=0).mean())
    probes = Probes(features, labels, n_classes, True, 0, CPU)
    head, held_out = probes.fit(0.05, log_odds=np.zeros((400, n_classes)))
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
    _, held_out = Probes(features, labels, 3, True, 0, CPU).fit(1e-4, is_late=lambda: not asked.append(True))
    assert len(asked) < 5 and (held_out.argmax(axis=1) == labels).mean() > 0.85


def trials_with(accuracies, sizes=(100, 900)):
    """Two classes alike. Each trial has an accuracy on the rows against a cue, and one on the rows with it."""
    labels, agrees = np.repeat([0, 1], sum(sizes)), np.tile(np.repeat([False, True], sizes), 2)
    ranks = np.tile(np.concatenate([np.arange(size) / size for size in sizes]), 2)
    trials = []
    for number, (against, along) in enumerate(accuracies):
        correct = ranks < np.where(agrees, along, against)
        predictions = np.where(correct, labels, 1 - labels)
        trials.append(Trial(str(number), not number, predictions, correct, correct, (0,) * number))
    return trials, labels, agrees


@pytest.mark.parametrize(
    ("erm", "adjusted", "sizes", "bar", "doubt"),
    [
        ((0.6, 0.99), (0.92, 0.93), (100, 900), DISTINCT, None),
        ((0.6, 0.99), (0.92, 0.93), (3, 900), DISTINCT, proof.TOO_FEW),
        ((0.05, 0.95), (0.5, 0.85), (100, 900), DISTINCT, proof.NOTHING_LEFT),
        ((0.7, 0.99), (0.85, 0.85), (100, 900), DISTINCT, None),
        ((0.7, 0.99), (0.85, 0.85), (100, 900), FAINT, proof.TOO_DEAR),
        ((0.9, 0.95), (0.91, 0.95), (1000, 9000), DISTINCT, proof.NO_GAIN),
    ],
)
def test_what_counts_as_a_shortcut(erm, adjusted, sizes, bar, doubt):
    trials, labels, agrees = trials_with([erm, adjusted], sizes)
    rows = Rows(VectorInputs(np.zeros((len(labels), 1))), np.arange(len(labels)), labels)
    pool = Pool(*(Marked(rows.select(half)) for half in np.split(np.arange(len(labels)), 2)))
    suspect = Suspect("place", labels ^ agrees, [agrees], labels, bar=bar)
    assert proof.doubt_about(suspect, pool, trials[0], trials[1:], None) == doubt
    decision = decide(
        trials, labels, None, [] if doubt else [Judge.of_cue(labels, agrees)], worst_class=False, cues=(0,)
    )
    assert decision.erm is trials[0]
    if erm[1] > adjusted[1]:
        assert decision.chosen is trials[doubt is None]


@pytest.mark.parametrize(("rival", "winner"), [((0.9, 0.901), 0), ((0.9, 0.9), 0), ((0.95, 0.95), 1)])
def test_without_a_shortcut_a_rival_must_clearly_beat_erm(rival, winner):
    trials, labels, _ = trials_with([(0.9, 0.9), rival])
    assert decide(trials, labels, None, [], worst_class=False).chosen is trials[winner]
