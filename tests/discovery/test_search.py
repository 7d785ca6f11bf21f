"""What the search reports, and what it keeps quiet about, where the truth is known."""

import numpy as np
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression

from hf_margctrl.auditing.search import sample_rows, search
from hf_margctrl.cues.evidence import Evidence, Values
from hf_margctrl.cues.pictures import SIDE, measure_images

N_ROWS = 2000


def with_columns(**columns):
    values = {
        name: Values([str(code) for code in range(codes.max() + 1)], np.arange(len(codes)), codes.astype(int))
        for name, codes in columns.items()
    }
    return Evidence(n_rows=N_ROWS, categories=values)


def shortcuts(*arguments, **options):
    return [finding for finding in search(*arguments, **options).findings if finding.rival is None]


def fitted_logits(train_inputs, train_labels, inputs):
    margins = LogisticRegression().fit(train_inputs, train_labels).decision_function(inputs)
    return np.stack([0 * margins, margins], axis=1)


def test_a_push_is_a_shortcut_while_hard_rows_and_a_hard_subclass_are_weak_spots():
    generator = np.random.default_rng(0)
    labels = generator.integers(2, size=N_ROWS)
    pushing, blurred, rare = (generator.random((3, N_ROWS)) < 0.2).astype(int)
    rare *= labels
    predictions = labels ^ (generator.random(N_ROWS) < 0.05 + 0.4 * (blurred | rare))
    predictions[(pushing == 1) & (generator.random(N_ROWS) < 0.7)] = 1
    evidence = with_columns(pushing=pushing, copy=pushing, blurred=blurred, rare=rare)
    rivals = {finding.cue.name: finding.rival for finding in search(evidence, labels, predictions).findings}
    assert next(iter(rivals)) == "pushing = 1" and rivals["pushing = 1"] is None and "copy = 1" not in rivals
    assert "hard" in rivals["blurred = 1"] and "rare" in rivals["rare = 1"]


def test_a_push_that_is_spread_over_many_classes_is_found():
    generator = np.random.default_rng(0)
    labels, stamp = generator.integers(40, size=N_ROWS), (generator.random(N_ROWS) < 0.08).astype(int)
    predictions = np.where(generator.random(N_ROWS) < 0.8, labels, generator.integers(40, size=N_ROWS))
    predictions[(stamp == 1) & (generator.random(N_ROWS) < 0.7)] = 7
    first = search(with_columns(stamp=stamp), labels, predictions).findings[0]
    assert (first.cue.name, first.towards) == ("stamp = 1", 7)


def test_columns_of_noise_are_reported_on_at_most_2_of_20_seeds():
    reports = 0
    for seed in range(20):
        generator = np.random.default_rng(seed)
        labels = generator.integers(2, size=N_ROWS)
        noise = with_columns(**{f"c{index}": generator.integers(8, size=N_ROWS) for index in range(30)})
        reports += bool(shortcuts(noise, labels, labels ^ (generator.random(N_ROWS) < 0.2), seed=seed))
    assert reports <= 2


def embedded(generator, agreement):
    labels = generator.integers(2, size=N_ROWS)
    places = labels ^ (generator.random(N_ROWS) > agreement)
    features = generator.normal(size=(N_ROWS, 12))
    features[:, :2] += np.stack([2.5 * labels, 5 * places], axis=1)
    return features, labels, places


def test_slices_recover_both_minority_groups():
    generator = np.random.default_rng(0)
    (train_features, train_labels, _), (features, labels, places) = embedded(generator, 0.95), embedded(generator, 0.5)
    logits = fitted_logits(train_features, train_labels, features)
    found = shortcuts(Evidence(n_rows=N_ROWS, features=features), labels, logits.argmax(axis=1), logits)[:5]
    precise = {one.label for one in found if (places != labels)[one.has_cue & (labels == one.label)].mean() > 0.9}
    assert precise == {0, 1}


def test_the_mistakes_of_a_model_with_no_shortcut_make_a_slice_on_at_most_2_of_20_seeds():
    reports = 0
    for seed in range(20):
        generator = np.random.default_rng(seed)
        (train_features, train_labels, _), (features, labels, _) = embedded(generator, 0.5), embedded(generator, 0.5)
        logits = fitted_logits(train_features, train_labels, features)[:1000]
        evidence = Evidence(n_rows=1000, features=features[:1000])
        reports += bool(shortcuts(evidence, labels[:1000], logits.argmax(axis=1), logits, seed=seed))
    assert reports <= 2


def test_a_telling_word_in_mislabelled_rows_is_no_shortcut():
    generator = np.random.default_rng(0)
    classes = generator.integers(2, size=N_ROWS)
    texts = [f"w{generator.integers(30)} w{generator.integers(30)} {('bad', 'good')[kind]}" for kind in classes]
    labels = classes ^ (generator.random(N_ROWS) < 0.1)
    counts = CountVectorizer().fit_transform(texts)
    logits = fitted_logits(counts[:1000], labels[:1000], counts[1000:])
    findings = search(Evidence(n_rows=1000, texts=texts[1000:]), labels[1000:], logits.argmax(axis=1), logits).findings
    assert findings and all("noisy" in finding.rival for finding in findings)


def test_the_held_out_half_has_no_say_in_what_is_tested():
    generator = np.random.default_rng(0)
    labels, site = generator.integers(2, size=(2, N_ROWS))
    is_held_out = search(with_columns(site=site), labels, labels).is_held_out
    assert search(with_columns(site=site), labels, np.where(is_held_out, site, labels)).n_tested == 0
    outcome = search(with_columns(site=site), labels, np.where(is_held_out, labels, site))
    assert outcome.n_tested == 2 and not outcome.findings


@pytest.mark.parametrize("labels", [[0], [0, 1], [1] * 50, list(range(50)), [0, 2] * 40])
def test_odd_data_finds_nothing(labels):
    n_rows = len(labels)
    evidence = Evidence(
        n_rows=n_rows, texts=[""] * n_rows, features=np.ones((n_rows, 3)), numbers={"x": np.full(n_rows, np.nan)}
    )
    for predictions in (labels, [-1] * n_rows, [0] * n_rows):
        assert search(evidence, np.array(labels), np.array(predictions)).findings == []


def test_a_sample_keeps_all_of_a_rare_class():
    labels = np.repeat([0, 1], [990, 10])
    assert np.bincount(labels[sample_rows(labels, 100)]).tolist() == [90, 10]


@pytest.mark.parametrize(("is_lighting", "rival"), [(True, None), (False, "may be honest evidence")])
def test_light_and_dark_are_a_shortcut_only_where_they_come_in_two_kinds(is_lighting, rival):
    generator = np.random.default_rng(0)
    labels, noise = generator.integers(2, size=400), generator.normal(size=400)
    levels = 110 + (40 * np.sign(noise) + 3 * noise if is_lighting else 15 * noise)
    pixels = np.broadcast_to(levels.astype(np.uint8)[:, None, None, None], (400, SIDE, SIDE, 3))
    colours, measures = measure_images(pixels, np.full((400, 2), SIDE))
    evidence = Evidence(n_rows=400, colours=colours, measures=measures)
    first = search(evidence, labels, np.where(noise > 0, 1, labels)).findings[0]
    assert first.cue.name.startswith("brightness") and first.rival == rival
