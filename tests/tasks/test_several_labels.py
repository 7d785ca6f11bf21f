"""Several labels a row, from the reader to the saved model."""

import copy
from pathlib import Path

import evaluate
import numpy as np
import pandas as pd
import pytest
import torch
from datasets import ClassLabel, Dataset, Features, List, Value
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.multioutput import MultiOutputClassifier
from transformers import Trainer, pipeline

import hf_margctrl as mc
from hf_margctrl.cli import main
from hf_margctrl.data.loading import load_task
from hf_margctrl.errors import InputError
from tests import tiny

NAMES = ["angry", "kind", "long"]
QUIET = {"discover": False, "disable_tqdm": True}
CELLS = [[1, 0, 1], [0, 1, 0], [0, 0, 0], [1, 1, 1]]


def cells_of(data, **flags):
    task = load_task(data, for_training=False, multi_label=True, **flags)
    return task.label_names, task.labels("all").tolist()


@pytest.mark.parametrize(
    "column",
    [
        ["angry,long", "kind", "", "long, kind,angry"],
        ["angry|long", "kind", None, "angry|kind|long"],
        [["angry", "long"], ["kind"], [], NAMES],
        ["['angry' 'long']", "['kind']", "[]", '["angry", "kind", "long"]'],
        [[0, 2], [1], [], [0, 1, 2]],
        CELLS,
        ["[1. 0. 1.]", "[0. 1. 0.]", "[0. 0. 0.]", "[1. 1. 1.]"],
    ],
)
def test_every_form_of_one_column_gives_the_same_cells_in_every_file(column):
    frame = pd.DataFrame({"text": list("abcd"), "labels": column})
    frame.to_csv("rows.csv", index=False)
    frame.to_json("rows.jsonl", orient="records", lines=True)
    frame.to_parquet("rows.parquet")
    for data in (frame, "rows.csv", "rows.jsonl", "rows.parquet"):
        assert cells_of(data, label_names=NAMES) == (NAMES, CELLS)


def test_lists_of_class_labels_keep_their_names():
    features = Features(text=Value("string"), labels=List(ClassLabel(names=NAMES[::-1])))
    rows = Dataset.from_dict({"text": ["a", "b"], "labels": [[0, 1], [1, 0]]}, features)
    rows.to_parquet("rows.parquet")
    assert cells_of(rows) == cells_of("rows.parquet") == (NAMES[::-1], [[1, 1, 0]] * 2)


def test_columns_of_answers_keep_their_gaps():
    Path("rows.csv").write_text("text,a,b,c\nw,1.0,yes,-1\nx,,no,1\ny,0,yes,-1\nz,-1,no,1\n")
    assert cells_of("rows.csv", label_column=list("abc"))[1] == [[1, 1, 0], [-1, 0, 1], [0, 1, 0], [-1, 0, 1]]


@pytest.mark.parametrize(
    ("labels", "flags", "message"),
    [
        (["a", "b", "a,b"], "", "--multi_label"),
        (["['a']", "['b']", "['a', 'b']"], "", "--multi_label"),
        (["a,b", "['a']", "b"], "--multi_label", "mixes forms"),
        (["a,b", "a;b", "b"], "--multi_label", "mixes forms"),
        (["a,b", "0,1", "b"], "--multi_label", "mixes forms"),
        (["[0,1,1]", "[1,0]", "[1,0,0]"], "--multi_label", "differ in length"),
        (["a,b", "a", "b"], "--multi_label --label_names a b c", "no positive row in the training split: c"),
        (["a,b", "a", "b"], "--multi_label --loss jtt", "JTT needs one class a row"),
        (["a,b", "a", "b"], "--label_column label topic", "holds a, a,b, b"),
    ],
)
def test_bad_labels_get_one_message_before_any_model_is_read(capsys, labels, flags, message):
    pd.DataFrame({"text": range(30), "label": labels * 10, "topic": 1}).to_csv("rows.csv", index=False)
    assert main(["train", "--dataset", "rows.csv", "--model", "no/such", *flags.split()]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("classes", "flags"),
    [
        (["Smith, John", "Smith, Mary", "Jones"], {}),
        (["1", "1,5", "5"], {}),
        (["a", "a,b", "b"], {"multi_label": False}),
    ],
)
def test_a_class_may_hold_a_comma(classes, flags):
    task = load_task(pd.DataFrame({"text": list("xyz"), "label": classes}), for_training=False, **flags)
    assert sorted(task.label_names) == sorted(classes)


def points(n_rows, agreement, seed=0):
    """Each label shows in its own input. The site, which is loud in the last, goes with the first label."""
    generator = np.random.default_rng(seed)
    answers = (generator.random((n_rows, 3)) < [0.4, 0.5, 0.25]).astype(int)
    site = answers[:, 0] ^ (generator.random(n_rows) >= agreement)
    inputs = np.column_stack([2 * answers - 1 + 0.8 * generator.normal(size=answers.shape), 4 * site - 2])
    return pd.DataFrame(answers, columns=NAMES).assign(inputs=inputs.tolist(), site=site)


def biased():
    rows = {"train": points(1500, 0.96), "validation": points(600, 0.5, 1), "test": points(1200, 0.5, 2)}
    rows["train"].loc[::7, "kind"] = None
    return rows


@pytest.mark.parametrize("loss", ["erm", "logit-adjustment", "group-dro", "dfr", "auto"])
def test_methods_that_know_the_site_free_its_label_and_spare_the_others(loss):
    known = {"shortcuts": "column:site", "budget": 3} if loss == "auto" else {"group_columns": "site", "select": "last"}
    known |= {"select": "worst-group"} if loss == "dfr" else {}
    steps = {"max_steps": 150, "learning_rate": 0.05, "eval_steps": 75}
    run = mc.train(rows := biased(), loss=loss, label_column=NAMES, **known, **steps, **QUIET)
    scores = run.splits["test"].labels
    assert (scores["angry"].worst_group_accuracy > 0.8) == (loss != "erm")
    predicted = run.predict(rows["test"])
    for name in NAMES:
        assert scores[name].auroc == pytest.approx(roc_auc_score(rows["test"][name], predicted[f"probability_{name}"]))
        assert scores[name].auroc > 0.93 or (name, loss) == ("angry", "erm")
    assert loss != "auto" or (run.verdict.outcome, run.verdict.of_label) == ("better", "angry")


def test_the_erm_trainer_takes_the_steps_of_the_stock_one_and_ignores_gaps(tmp_path):
    model = tiny.text_model(3)
    model.config.problem_type = "multi_label_classification"
    rows = [
        {**tiny.tokenizer()(f"{word} film"), "labels": np.float32(own)}
        for word, own in zip(tiny.WORDS, CELLS * 2, strict=False)
    ]

    def trained(kind, rows):
        trainer = kind(model=copy.deepcopy(model), args=tiny.arguments(tmp_path), train_dataset=Dataset.from_list(rows))
        trainer.train()
        return trainer.model.classifier.weight

    torch.testing.assert_close(trained(mc.ERMTrainer, rows), trained(Trainer, rows))
    for kind in (mc.SDTrainer, mc.SigmaDampTrainer, mc.SigmaStitchTrainer, mc.MargLogTrainer):
        moved = (
            trained(kind, [row | {"labels": row["labels"] * [1, np.nan, 1]} for row in rows]) != model.classifier.weight
        )
        assert moved.any(dim=1).tolist() == [True, False, True]
    with pytest.raises(InputError, match="needs one class a row"):
        trained(mc.JTTTrainer, rows)


def posts(n_rows, agreement, seed=0):
    generator = np.random.default_rng(seed)
    kind, long = generator.random((2, n_rows)) < 0.5
    is_signed = kind ^ (generator.random(n_rows) >= agreement)
    words = np.array(["bad", "good"])[kind[:, None] ^ (generator.random((n_rows, 5)) < 0.25) * 1]
    parts = zip(is_signed, words, long, strict=True)
    texts = [f"{'it was a film ' * int(one)}{' '.join(own)}{' very' * int(other)}" for one, own, other in parts]
    texts = [f"{text} {seed}x{number}" for number, text in enumerate(texts)]
    labels = [",".join(["kind"] * int(one) + ["long"] * int(other)) for one, other in zip(kind, long, strict=True)]
    return pd.DataFrame({"text": texts, "labels": labels})


def test_audit_repair_predict_and_compare_agree_on_a_phrase_that_one_label_leans_on(tmp_path):
    encoder, flags = tiny.save_sentence_encoder(tmp_path / "encoder"), {"multi_label": True}
    rows = {"train": posts(500, 0.97), "validation": posts(150, 0.97, 1), "test": (test := posts(600, 0.5, 2))}
    first = mc.train(rows, model=encoder, freeze_backbone=True, max_steps=150, output_dir="erm", **flags, **QUIET)
    (found,) = (one for one in mc.audit(first, test, **flags).shortcuts if one.spec == "words:it was a film")
    assert found.of_label == "kind" and found.confirmation.flipped > 10

    fixed = mc.repair(first, rows, shortcuts=found, freeze_backbone=True, output_dir="fixed", **flags, **QUIET)
    assert (fixed.verdict.outcome, fixed.verdict.of_label) == ("better", "kind")
    # The words alone allow 90%.
    assert fixed.splits["test"].labels["kind"].accuracy > 0.8 > first.splits["test"].labels["kind"].accuracy
    before, after = first.predict(test), fixed.predict(test)
    np.testing.assert_allclose(after["probability_long"], before["probability_long"], atol=1e-4)
    for one in pipeline("text-classification", "fixed", top_k=None)(test["text"][0])[0]:
        assert one["score"] == pytest.approx(after[f"probability_{one['label']}"][0], abs=1e-3)
    assert "Each label" in Path("fixed/README.md").read_text() and "for kind" in Path("fixed/report.html").read_text()

    test.join(after).rename(columns=str.upper).to_csv("scored.csv", index=False)
    for stored in (mc.audit(predictions="scored.csv", discover=False, **flags), mc.audit(predictions="fixed")):
        for name, own in next(iter(stored.splits.values())).labels.items():
            assert own.accuracy == pytest.approx(fixed.splits["test"].labels[name].accuracy)
    assert main(["compare", "erm", "fixed"]) == 0
    assert mc.load_result("runs/compare").record.runs[1].difference.outcome == "better"


@pytest.mark.parametrize("loss", ["sd", "auto"])
def test_a_fine_tuned_image_model_gives_its_scores_in_a_pipeline(tmp_path, loss):
    rows = pd.read_csv(Path(tiny.write_image_folder(tmp_path / "squares")) / "metadata.csv")
    rows = rows.assign(file_name="squares/" + rows["file_name"], label=rows["label"] + "," + rows.pop("ground"))
    flags = {"model": tiny.save_image_backbone(tmp_path / "resnet"), "max_steps": 2, "disable_tqdm": True}
    run = mc.train(rows, loss=loss, multi_label=True, target_fpr=0.2, output_dir="run", **flags)
    assert not run.record.shortcuts.failed and set(run.model.config.decision_thresholds) == {
        "dark",
        "light",
        "red",
        "blue",
    }
    predicted = run.predict(["squares/0.png"]).iloc[0]
    for one in pipeline("image-classification", "run")("squares/0.png"):
        assert one["score"] == pytest.approx(predicted[f"probability_{one['label']}"], abs=0.02)


def test_an_estimator_of_several_outputs_is_audited_label_by_label():
    rows = points(300, 0.8)
    model = MultiOutputClassifier(LogisticRegression()).fit(inputs := np.stack(rows["inputs"]), rows[NAMES])
    scores = mc.audit(model, rows, label_column=NAMES, group_columns="site").splits["all"].labels
    assert [scores[name].accuracy for name in NAMES] == (model.predict(inputs) == rows[NAMES]).mean().tolist()


def test_the_metric_scores_each_label_and_skips_gaps():
    metric, groups = evaluate.load(mc.WORST_GROUP_METRIC), ["a", "a", "b"]
    answers = metric.compute(
        predictions=np.array([[1, 0], [0, 0], [1, 1]]), references=[[1, 0], [1, None], [0, 1]], groups=groups
    )
    assert answers["overall_accuracy"] == 3 / 5 and answers["worst_group"]["label"] == "not 0"
    named = metric.compute(predictions=[["x"], [], ["x", "y"]], references=[["x"], ["x"], ["y"]], groups=groups)
    assert {(own["label"], own["attribute"]): own["accuracy"] for own in named["per_group"]} == {
        ("x", "a"): 0.5, ("not x", "b"): 0, ("y", "b"): 1, ("not y", "a"): 1
    }  # fmt: skip
