import numpy as np
import pytest

from hf_margctrl.metrics import paired
from hf_margctrl.metrics.attributes import Attributes


def difference(correct, reference, groups):
    attributes = Attributes.from_columns({"place": groups // 2})
    return paired.worst_group_difference(
        correct=correct, reference_correct=reference, labels=groups % 2, attributes=attributes
    )


def test_one_clear_worst_group_gives_the_interval_of_paired_proportions():
    groups = np.repeat(np.arange(4), 1000)
    correct, reference = np.ones((2, 4000), dtype=bool)
    correct[:300], reference[20:400] = False, False  # 100 rows gained and 20 lost

    found = difference(correct, reference, groups)

    half_width = 1.96 * np.sqrt((0.12 - 0.08**2) / 1000)
    assert found.value == pytest.approx(0.08)
    assert found.interval == pytest.approx((0.08 - half_width, 0.08 + half_width), abs=0.0015)


def test_equal_predictions_differ_by_exactly_nothing():
    correct = np.random.default_rng(0).random(400) < 0.8
    assert difference(correct, correct, np.arange(400) % 4) == paired.Difference(0.0, (0.0, 0.0))


def test_overlapping_groups_count_a_row_in_each_of_its_groups():
    attributes = Attributes.from_columns({"about": [["a", "b"], ["a"], ["b"], ["b"], []] * 40})
    found = paired.worst_group_difference(
        correct=np.tile([True, True, False, True, False], 40),
        reference_correct=np.tile([False, True, True, True, True], 40),
        labels=np.zeros(200, dtype=np.int64),
        attributes=attributes,
    )
    assert found.value == pytest.approx(2 / 3 - 1 / 2)


def test_a_small_group_on_which_both_agree_still_leaves_doubt():
    groups = np.repeat(np.arange(4), [20, 500, 500, 500])
    correct = np.arange(len(groups)) >= 10
    reference = correct & (np.arange(len(groups)) != 100)
    low, high = difference(correct, reference, groups).interval
    assert low < -0.05 and high > 0.05


def test_swapping_the_classifiers_mirrors_the_interval():
    correct, reference = np.random.default_rng(0).random((2, 800)) < [[0.85], [0.8]]
    forward, backward = (difference(*both, np.arange(800) % 4) for both in [(correct, reference), (reference, correct)])
    assert forward.interval == pytest.approx((-backward.interval[1], -backward.interval[0]), abs=0.005)
