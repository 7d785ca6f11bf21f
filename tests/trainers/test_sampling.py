import numpy as np
import pytest

from hf_margctrl.trainers.support.sampling import EpochSampler, SamplingPlan


def test_balancing_draws_each_category_equally_often():
    categories = np.repeat([0, 1, 2], [9000, 900, 100])
    order = EpochSampler(SamplingPlan(np.arange(10_000)).balanced_by(categories), 100, seed=0).order(0)
    assert np.bincount(categories[order]) / 10_000 == pytest.approx([1 / 3] * 3, abs=0.02)


def test_an_epoch_visits_every_row_in_full_batches_and_in_a_new_order():
    sampler = EpochSampler(SamplingPlan(np.arange(21)), 8, seed=0)
    assert len(sampler.order(0)) == 24 and set(sampler.order(0)) == set(range(21))
    assert (sampler.order(0) == sampler.order(0)).all() and (sampler.order(0) != sampler.order(1)).any()


def test_batching_by_length_saves_padding_and_keeps_the_mix_of_classes():
    labels = (np.arange(2048) % 4 == 0).astype(int)
    lengths = np.random.default_rng(0).integers(5, 100, 2048) + 10 * labels
    batches = EpochSampler(SamplingPlan(np.arange(2048)), 32, 0, lengths, labels).order(0).reshape(-1, 32)
    assert sorted(batches.ravel()) == list(range(2048))
    assert set(labels[batches].sum(axis=1)) == {8}
    assert lengths[batches].max(axis=1).mean() < 1.2 * lengths.mean()
