"""Classes are never paired by a guess."""

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from datasets import ClassLabel, Dataset
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier

import hf_margctrl as mc
from hf_margctrl.cli import main
from tests import tiny
from tests.cases.rows import QUICK, WORDS, perfect_model, reviews


def accuracy(*given, **flags):
    return next(iter(mc.audit(*given, discover=False, heat_maps=False, **flags).splits.values())).accuracy


@pytest.mark.parametrize("names", [("0", "1"), ("LABEL_0", "LABEL_1")])
@pytest.mark.parametrize("command", [mc.audit, mc.repair])
def test_case_49_numbered_classes_are_not_paired_with_names(command, names):
    model, rows = perfect_model("model", names), reviews(names=("praise", "complaint"))
    with pytest.raises(
        mc.InputError, match=f"{names[0]}=complaint {names[1]}=praise, or --label_map {names[0]}=praise"
    ):
        command(model, rows)
    assert accuracy(model, rows, label_map=dict(zip(names, ("praise", "complaint"), strict=True))) == 1


@pytest.mark.parametrize("labels", [(0, 1), (False, True), ("no", "yes")])
@pytest.mark.parametrize("names", [("LABEL_0", "LABEL_1"), ("NEGATIVE", "POSITIVE")])
def test_no_and_yes_on_both_sides_are_read(names, labels):
    assert accuracy(perfect_model("model", names), reviews(names=labels)) == 1


def test_ids_that_the_data_declares_are_followed():
    rows = Dataset.from_pandas(reviews(names=(0, 1))).cast_column("label", ClassLabel(names=["praise", "complaint"]))
    assert accuracy(perfect_model("model", ["LABEL_0", "LABEL_1"]), rows) == 1
    rows.add_column("prediction", list(rows["label"])).to_parquet("scored.parquet")
    assert accuracy(predictions="scored.parquet") == 1


def test_case_50_a_single_logit_is_that_of_its_name():
    model, rows = perfect_model("model", ["abusive"]), reviews(names=("fine", "abusive"))
    assert accuracy(model, rows) == 1
    fixed = mc.repair(model, rows, shortcuts="words:film", freeze_backbone=True, **QUICK)
    scores = [
        one["score"] for one in transformers.pipeline("text-classification", str(fixed.folder))(list(rows["text"]))
    ]
    assert ((np.array(scores) > 0.5) == (rows["label"] == "abusive")).all()
    assert fixed.splits["test"].rates.positive_label == "abusive"


def test_case_51_stored_ids_are_not_paired_by_the_alphabet():
    rows = pd.DataFrame({"label": ["entailment", "neutral", "contradiction"] * 9, "prediction": [0, 1, 2] * 9})
    with pytest.raises(mc.InputError, match="--label_map 0=entailment 1=neutral 2=contradiction"):
        accuracy(predictions=rows)
    assert accuracy(predictions=rows, label_names=["entailment", "neutral", "contradiction"]) == 1


@pytest.mark.parametrize(
    ("other", "column", "flags"),
    [
        ("normal", "prediction", {}),
        ("legit", "probability_fraud", {}),
        ("legit", "fraudScore", {"prediction_column": "fraudScore"}),
        ("not fraud", "p_fraud", {"prediction_column": "p_fraud"}),
        ("legit", "prediction", {"positive_label": "fraud"}),
    ],
)
def test_case_52_a_lone_probability_is_that_of_the_class_that_is_named(other, column, flags):
    assert accuracy(predictions=pd.DataFrame({"label": ["fraud", other] * 20, column: [0.9, 0.2] * 20}), **flags) == 1


@pytest.mark.parametrize(
    ("other", "chances", "cure"), [("legit", [0.9, 0.2], "--positive_label"), ("normal", [0.2, 0.9], "--label_map")]
)
def test_a_lone_probability_of_either_class_is_refused(other, chances, cure):
    with pytest.raises(mc.InputError, match=cure):
        accuracy(predictions=pd.DataFrame({"label": ["fraud", other] * 20, "prediction": chances * 20}))


def test_case_53_no_gate_or_threshold_guesses_the_positive_class(capsys):
    rows = pd.DataFrame({"label": ["fraud"] * 10 + ["legit"] * 10, "prediction": ["fraud"] * 6 + ["legit"] * 14})
    rows.to_csv("scored.csv", index=False)
    gated = ["audit", "--predictions", "scored.csv", "--gate", "false_negative_rate=0.1"]
    assert main(gated) == 2 and "--positive_label" in capsys.readouterr().err
    assert main([*gated, "--positive_label", "fraud"]) == 3
    with pytest.raises(mc.InputError, match="--positive_label"):
        mc.train(reviews(names=("fraud", "legit")), threshold=0.9, **WORDS)


def test_case_54_a_zero_shot_pipeline_is_scored_as_it_predicts():
    model = tiny.text_model(names=["contradiction", "neutral", "entailment"])
    model.config.label2id = {name: number for number, name in model.config.id2label.items()}
    classify = transformers.pipeline("zero-shot-classification", model=model, tokenizer=tiny.tokenizer())
    rows = reviews(30, names=("bad", "good"))
    theirs = [one["labels"][0] for one in classify(list(rows["text"]), candidate_labels=["bad", "good"])]
    found = mc.audit(classify, rows, discover=False, heat_maps=False)
    assert pd.read_parquet(found.folder / "predictions.parquet")["prediction"].tolist() == theirs


def test_a_trainer_refuses_classes_that_model_and_data_number_otherwise(tmp_path):
    model = tiny.vector_model()
    model.config.id2label = {0: "dog", 1: "cat"}
    with pytest.raises(mc.InputError, match="align_labels_with_mapping"):
        mc.ERMTrainer(model=model, args=tiny.arguments(tmp_path), train_dataset=tiny.vector_dataset())


def test_case_57_an_estimator_keeps_its_own_rule():
    generator = np.random.default_rng(0)
    rows = pd.DataFrame(generator.normal(size=(600, 2)), columns=["a", "b"])
    labels = (rows["a"] + generator.normal(size=600) > 1).astype(int)
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.12).fit(rows, labels)
    rates = mc.audit(model, rows.assign(label=labels), discover=False).splits["all"].rates.overall
    assert rates.false_positive_rate.value == pytest.approx(model.predict(rows)[labels == 0].mean())


def is_good(text):
    return "good" in text.split()


@pytest.mark.parametrize(
    "function",
    [
        lambda text: "pos" if is_good(text) else "neg",
        lambda text: "POS" if "good" in text else "NEG",
        lambda text: float(is_good(text)),
        lambda text: {"pos": 0.9, "neg": 0.1} if is_good(text) else {"neg": 0.8, "pos": 0.2},
        lambda text: np.array([[0.1, 0.9]]) if is_good(text) else np.array([[0.9, 0.1]]),
        lambda texts: ["pos" if is_good(text) and text != "text" else "neg" for text in texts],
        lambda texts: [{"label": "pos" if is_good(text) else "neg", "score": 0.9} for text in texts],
        lambda texts: torch.tensor([[-3.0, 3.0] if is_good(text) else [3.0, -3.0] for text in texts]),
        lambda frame: frame["text"].map(is_good).map({True: "pos", False: "neg"}),
    ],
)
def test_case_84_a_function_may_take_one_text_and_return_classes(function):
    assert accuracy(function, reviews(40)) == 1


def test_a_functions_ids_are_no_names():
    with pytest.raises(mc.InputError, match="--label_map 0=neg 1=pos"):
        accuracy(lambda text: int(is_good(text)), reviews(40))
    assert accuracy(is_good, reviews(40, names=(0, 1))) == 1
    with pytest.raises(mc.InputError, match="far worse than chance"):
        accuracy(lambda texts: [[0.9, 0.1] if is_good(text) else [0.1, 0.9] for text in texts], reviews(40))
