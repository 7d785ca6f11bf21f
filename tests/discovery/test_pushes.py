"""The statistics of a push, against scipy and against brute force."""

from itertools import combinations, product

import numpy as np
import pytest
from scipy.stats import fisher_exact
from sklearn.metrics import roc_auc_score

from hf_margctrl.auditing.pushes import Push, Screen, holm, separation


@pytest.mark.parametrize("n_rows", [30, 20_000])
def test_one_class_gets_fishers_exact_test(n_rows):
    generator = np.random.default_rng(0)
    has_cue = generator.random(n_rows) < 0.4
    is_pushed = generator.random(n_rows) < 0.3 + 0.05 * has_cue
    table = [[np.sum((has_cue == cue) & (is_pushed == pushed)) for pushed in (True, False)] for cue in (True, False)]
    push = Push.count(np.zeros(n_rows, dtype=int), has_cue, is_pushed)
    assert push.p_value() == pytest.approx(fisher_exact(table, alternative="greater").pvalue, rel=1e-6)
    assert push.gap()[0] == pytest.approx(is_pushed[has_cue].mean() - is_pushed[~has_cue].mean())


def test_several_classes_get_the_share_of_shuffles_within_them():
    is_pushed = np.array([1, 1, 0, 0, 0, 1, 1, 1, 0, 0, 0], dtype=bool)
    has_cue = np.array([1, 1, 0, 0, 0, 1, 1, 0, 1, 0, 0], dtype=bool)
    shuffles = product(combinations(range(5), 2), combinations(range(5, 11), 3))
    expected = np.mean([is_pushed[[*first, *second]].sum() >= 4 for first, second in shuffles])
    assert Push.count(np.repeat([0, 1], [5, 6]), has_cue, is_pushed).p_value() == pytest.approx(expected)


def test_the_quick_screen_agrees_with_the_full_count():
    labels, predictions, cue = np.random.default_rng(0).integers(3, size=(3, 500))
    rows = labels != 2
    push = Push.count(labels[rows], cue[rows] == 0, predictions[rows] == 2)
    assert Screen(labels, predictions).scores(cue == 0)[2] == pytest.approx(push.z())


def test_holm_and_separation():
    assert holm(np.array([0.04, 0.01, 0.03, 0.5])) == pytest.approx([0.09, 0.04, 0.09, 0.5])
    high, low = np.random.default_rng(0).integers(5, size=(2, 40))
    assert separation(high, low) == pytest.approx(roc_auc_score([1] * 40 + [0] * 40, [*high, *low]))
