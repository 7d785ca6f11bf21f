"""`audit` on each kind of model and data."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from datasets import ClassLabel, Dataset, DatasetDict
from fairlearn.metrics import MetricFrame
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC
from transformers import pipeline

import hf_margctrl as mc
from tests import tiny
from tests.api import signed


def test_the_whole_phrase_comes_first_with_a_spec_and_nothing_is_written(found):
    first = found.shortcuts[0]
    assert (first.name, first.spec) == (f'contains "{signed.PHRASE}"', f"words:{signed.PHRASE}")
    assert isinstance(first.cue, mc.Cue) and first.confirmation.flipped > 10 * first.confirmation.control.flipped
    assert not {"sent", "my", "iphone"} & {one.word for one in found.shortcuts + found.weak_spots}
    assert signed.PHRASE in (found.folder / "report.html").read_text() and not list(Path().iterdir())


def test_a_model_that_has_learnt_the_rows_by_heart_is_caught_by_edits(frame):
    known = dict(zip(frame["review"], frame["label"] == "pos", strict=True))

    def remembers(texts):
        return [float(known.get(text, "iPhone" in text)) for text in texts]

    result = mc.audit(remembers, frame)
    assert result.splits["all"].accuracy == 1 and result.shortcuts[0].word == signed.PHRASE
    assert not mc.audit(remembers, frame, confirm=False).shortcuts


def test_a_phrase_that_the_model_ignores_is_no_shortcut_and_a_named_one_is_reported_anyway(frame):
    def sound(rows):
        is_positive = rows["review"].str.findall(r"\d+").map(lambda words: np.mean(list(map(int, words))) > 18.5)
        return pd.DataFrame({"pos": is_positive, "neg": ~is_positive}).astype(float)

    assert signed.PHRASE not in [one.word for one in mc.audit(sound, frame).shortcuts]
    named = mc.audit(sound, frame, shortcuts="words:iphone")
    assert [(one.word, one.reason) for one in named.weak_spots] == [("iphone", "no clear effect")]
    assert named.splits["all"].worst_group.attributes.keys() == {"shortcut"} and named.splits["all"].accuracy > 0.85


def test_an_honest_cue_is_not_proposed(leaning, frame):
    assert all("iphone" not in one.name for one in mc.audit(leaning, frame, not_shortcut="regex:iPhone").shortcuts)


@pytest.mark.parametrize("last", [LogisticRegression(C=0.02), LinearSVC(C=0.002)], ids=["probabilities", "scores"])
def test_a_scikit_learn_pipeline_of_text(frame, fresh, last):
    model = make_pipeline(CountVectorizer(), last).fit(frame["review"], frame["label"])
    result = mc.audit(model, fresh)
    assert result.splits["all"].accuracy == model.score(fresh["review"], fresh["label"])
    assert result.shortcuts[0].word == signed.PHRASE
    assert result.predict(["w1 w2", "w35"])["prediction"].tolist() == model.predict(["w1 w2", "w35"]).tolist()


@pytest.mark.parametrize("as_file", [False, True], ids=["DataFrame", "CSV"])
def test_a_scikit_learn_pipeline_on_numbers_and_categories_agrees_with_fairlearn(as_file):
    def table(agreement, seed):
        generator = np.random.default_rng(seed)
        label = generator.integers(2, size=1500)
        site = np.where((generator.random(1500) < agreement) == label, "north", "south")
        dose = np.where(generator.random(1500) < 0.05, np.nan, generator.normal(label))
        return pd.DataFrame({"dose": dose, "site": site, "ward": generator.integers(3, size=1500), "label": label})

    encode = make_column_transformer((SimpleImputer(), ["dose"]), (OneHotEncoder(), ["site", "ward"]))
    train, test = table(0.95, 0), table(0.5, 1)
    model = make_pipeline(encode, LogisticRegression()).fit(train.drop(columns="label"), train["label"])
    test.to_csv("test.csv", index=False)
    data = "test.csv" if as_file else test
    theirs = MetricFrame(
        metrics=accuracy_score,
        y_true=test["label"],
        y_pred=model.predict(test),
        sensitive_features=test[["label", "ward"]],
    )
    ours = mc.audit(model, data, group_columns="ward").splits["all"].groups.to_pandas()
    assert ours["accuracy"].tolist() == pytest.approx(theirs.by_group.tolist(), abs=1e-12)
    result = mc.audit(model, data)
    assert result.shortcuts[0].spec == "column:site" and result.shortcuts[0].question
    np.testing.assert_allclose(result.predict(test.drop(columns="label")).iloc[:, 1:], model.predict_proba(test))


def test_every_form_of_one_model_and_one_dataset_scores_alike():
    model, tokenizer, rows = tiny.text_model(), tiny.tokenizer(), pd.DataFrame(tiny.reviews(60))
    model.config.id2label = {0: "pos", 1: "neg"}
    classify = pipeline("text-classification", model, tokenizer=tokenizer)
    expected = np.mean([answer["label"] for answer in classify(rows["text"].tolist())] == rows["label"])
    dataset = Dataset.from_pandas(rows).cast_column("label", ClassLabel(names=["neg", "pos"]))
    first = mc.audit(model, rows, processing_class=tokenizer, discover=False)
    others = [
        mc.audit(classify, dataset.shuffle(0), discover=False),
        mc.audit(first, DatasetDict(test=dataset), discover=False),
    ]
    others.append(mc.audit(predictions=rows.join(first.predict(rows)), discover=False))
    assert [split.accuracy for one in (first, *others) for split in one.splits.values()] == [
        pytest.approx(expected)
    ] * 4


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lambda rows: None, {}, "must take a DataFrame, a list of inputs or one input"),
        (lambda rows: 1 / 0, {}, "ZeroDivisionError"),
        (3, {}, "not int"),
        (tiny.text_model(), {}, "as processing_class"),
        (tiny.text_model().distilbert, {"processing_class": tiny.tokenizer()}, "has no head"),
        ("model", {"group_colums": "topic"}, "Did you mean 'group_columns'"),
        ("model", {"confirm": "no"}, "type bool"),
        ("model", {"cue_kinds": ["words"]}, "Did you mean 'word'"),
        ("model", {"shortcuts": [3]}, "one that an audit found"),
    ],
)
def test_bad_arguments(model, options, message):
    with pytest.raises(mc.InputError, match=message):
        mc.audit(model, pd.DataFrame(tiny.reviews(20)), **options)


def test_a_failed_gate_still_hands_over_the_result():
    with pytest.raises(mc.GateFailed) as failure:
        mc.audit(predictions=pd.DataFrame({"label": [0, 1, 1], "pred": [0, 1, 0]}), fail_under=0.6)
    assert failure.value.result.splits["all"].worst_class_accuracy == 0.5


def test_a_wrong_flag_column_or_class_is_reported_before_torch_is_imported():
    tiny.write_csv(Path("rows.csv"), tiny.reviews())
    commands = [
        "train --label_column lable",
        "train --group_columns topik",
        "train --label_names pos negative",
        "train --loss sd --hp target_margin=positive:1",
        "train --shortcut column:topik",
        "repair --model m --text_column txet",
        "repair --model m --learning_rat 1",
        "repair --model m --label_map A=positive",
        "audit --model m --ignore_columns topik",
        "audit --model m --split tset",
        "sweep --label_column lable",
        "predict --model m --output_file out.csv --text_column txet",
    ]
    script = f"""
import sys
from hf_margctrl.cli import main
for command in {commands}:
    assert main([*command.split(), "--dataset", "rows.csv"]) == 2, command
    assert not {{"torch", "transformers"}} & set(sys.modules), command
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-1500:]


def test_an_estimator_of_vectors_is_searched_in_those_vectors():
    generator = np.random.default_rng(0)
    labels, cues, vectors = (
        generator.integers(2, size=1500),
        generator.integers(2, size=1500),
        generator.normal(size=(1500, 8)),
    )
    vectors[:, :2] += np.column_stack([2 * labels, 8 * cues])
    leaning = LogisticRegression().fit(vectors[labels == cues], labels[labels == cues])
    found = mc.audit(leaning, pd.DataFrame({"inputs": list(vectors), "label": labels})).shortcuts[0]
    assert found.kind == "slice" and found.accuracy < 0.3 and found.rest_accuracy > 0.9
