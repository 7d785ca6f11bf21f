"""Situations that trip up users of related libraries, followed through whole commands."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from transformers import DebertaV2Config, DebertaV2Model, pipeline

from hf_margctrl import ERMTrainer, load_model
from hf_margctrl.cli import main
from hf_margctrl.results.stored import read_predictions
from tests import tiny
from tests.data.samples import write_images
from tests.processes import python

WORDS = ["--model", "bag-of-words", "--max_steps", 10]
RUN = Path("run")


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def audit(*flags):
    assert main(["audit", *flags]) == 0
    return json.loads(Path("runs/audit/results.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize(("flags", "rule"), [([], "label-balanced"), (["--select", "worst-class"], "worst-class")])
def test_validation_without_attributes_is_never_said_to_select_by_group(capsys, flags, rule):
    grouped = tiny.write_csv(Path("grouped.csv"), tiny.reviews())
    plain = tiny.write_csv(
        Path("plain.csv"), [{"text": row["text"], "label": row["label"]} for row in tiny.reviews(seed=1)]
    )
    files = [
        "--train_file",
        tiny.write_csv(Path("train.csv"), tiny.reviews(seed=2)),
        "--validation_file",
        plain,
        "--test_file",
        grouped,
        "--group_columns",
        "topic",
    ]
    results = tiny.train(RUN, *files, *WORDS, *flags)
    selection, log = results["selection"], capsys.readouterr().err
    assert (selection["rule"], selection["split"], results["group_labels"]["selection"]) == (rule, "validation", None)
    assert f"step {selection['step']} (the best by validation {rule} accuracy)" in log
    assert not re.search("worst.group", log) and results["splits"]["validation"]["worst_group_accuracy"] is None
    assert f"best {rule} accuracy on validation" in (RUN / "README.md").read_text(encoding="utf-8")
    assert len(results["splits"]["test"]["groups"]) == 4


def test_the_card_says_which_grouping_trained_and_which_selected():
    rows = [row | {"A": int(n % 8 < 4), "B": int(2 <= n % 8 < 6)} for n, row in enumerate(tiny.reviews(160))]
    data = ["--dataset", tiny.write_csv(Path("flags.csv"), rows), "--group_columns", "A", "B"]
    tiny.train(RUN, *data, "--group_mode", "overlap", *WORDS, "--loss", "rwg")
    card = (RUN / "README.md").read_text(encoding="utf-8")
    assert "training | label x any of A, B" in card and "selection | label x each of A, B" in card


def test_a_trainer_evaluates_without_the_evaluate_library(monkeypatch):
    monkeypatch.setitem(sys.modules, "evaluate", None)
    model = tiny.vector_model()
    with torch.no_grad():  # follows the shortcut, so it is always wrong where that is
        for weight in model.parameters():
            weight.zero_()
        next(model.parameters())[1, 0] = 1
    trainer = ERMTrainer(model=model, args=tiny.arguments("run"), group_columns=["place"])
    assert trainer.evaluate(tiny.vector_dataset())["eval_worst_group_accuracy"] == 0


def test_a_class_that_validation_lacks_is_listed_as_empty_and_not_scored(capsys):
    names = [f"train/{name}/{n}.png" for name in "abc" for n in range(5)] + ["val/b/0.png", "val/c/0.png"]
    (write_images(Path("photos"), names) / "val/a").mkdir()
    results = tiny.train(RUN, "--dataset", "photos", "--model", tiny.save_image_backbone("net"), "--max_steps", 1)
    scores = results["splits"]["validation"]
    assert [(group["label"], group["n"]) for group in scores["groups"]] == [("a", 0), ("b", 1), ("c", 1)]
    absent, *present = [group["accuracy"] for group in scores["groups"]]
    assert absent is None and scores["worst_class_accuracy"] == min(present)
    assert "The validation split has no rows of these classes: a." in capsys.readouterr().err


def test_word_labels_keep_their_given_order_and_come_back_from_the_saved_model():
    train = tiny.write_csv(Path("train.csv"), tiny.reviews())
    test = tiny.write_csv(Path("test.csv"), [row for row in tiny.reviews(20, seed=1) if row["label"] == "pos"])
    flags = ["--train_file", train, "--test_file", test, "--label_names", "pos", "neg"]
    model = tiny.save_text_backbone("encoder")
    results = tiny.train(RUN, *flags, "--model", model, "--max_steps", 30, "--learning_rate", 0.01)
    assert (results["splits"]["test"]["accuracy"], read_predictions(RUN)["test"].labels.tolist()) == (1, [0] * 10)
    answers = pipeline("text-classification", "run")(["good film it was", "bad book it was"])
    assert [answer["label"] for answer in answers] == ["pos", "neg"]


def test_training_and_audit_read_a_mixed_folder_alike():
    generator = np.random.default_rng(0)
    for split in ("train", "val", "test"):
        for label in "ab":
            Path("photos", split, label).mkdir(parents=True)
            for name, channels in {"grey.JPG": (), "colour.bmp": (3,), "clear é.PNG": (4,)}.items():
                pixels = generator.integers(256, size=(40, 36, *channels), dtype=np.uint8)
                Image.fromarray(pixels).save(Path("photos", split, label, name))
    Path("photos/test/a/broken.png").write_bytes(b"not a picture")
    data = ["--dataset", "photos", "--skip_unreadable"]
    results = tiny.train(RUN, *data, "--model", tiny.save_image_backbone("net"), "--max_steps", 2)
    audited = audit(*data, "--model", "run")
    assert results["dataset"]["skipped_rows"] == audited["dataset"]["skipped_rows"] == {"unreadable image": 1}
    trained, again = (read_predictions(folder)["test"].logits for folder in (RUN, Path("runs/audit")))
    assert len(np.unique(trained, axis=0)) == 6
    np.testing.assert_allclose(again, trained, atol=1e-5)


def test_an_adapter_keeps_debertas_new_pooler_and_classifier():
    sizes = {"hidden_size": 16, "pooler_hidden_size": 16, "intermediate_size": 32, "initializer_range": 0.2}
    config = DebertaV2Config(vocab_size=15, num_hidden_layers=1, num_attention_heads=2, **sizes)
    DebertaV2Model(config).save_pretrained("deberta")
    tiny.tokenizer().save_pretrained("deberta")
    data = tiny.write_csv(Path("reviews.csv"), rows := tiny.reviews())
    tiny.train(RUN, "--dataset", data, "--model", "deberta", "--lora", "--adapter_only", "--max_steps", 2)
    saved = " ".join(load_file(RUN / "adapter_model.safetensors"))
    assert "pooler.dense.weight" in saved and "classifier.weight" in saved
    stored = read_predictions(RUN)["test"]
    inputs = tiny.tokenizer()([rows[int(row)]["text"] for row in stored.row_ids.to_pylist()], padding=True)
    for seed in (1, 2):
        torch.manual_seed(seed)
        logits = load_model(RUN)(**inputs.convert_to_tensors("pt")).logits
        np.testing.assert_allclose(logits.detach(), stored.logits, atol=1e-4)


def test_an_adapter_on_a_resnet_gives_its_logits_in_a_new_process():
    data = ["--dataset", tiny.write_image_folder(Path("photos"), 20), "--split_column", "split"]
    rows = [{"file_name": f"{n}.png", "label": n % 2, "split": ["train", "test"][n // 16]} for n in range(20)]
    tiny.write_csv(Path("photos/metadata.csv"), rows)
    tiny.train(RUN, *data, "--model", tiny.save_image_backbone("net"), "--lora", "--adapter_only", "--max_steps", 3)
    python("-m", "hf_margctrl", "audit", *data, "--model", "run")
    trained, reloaded = (read_predictions(folder)["test"].logits for folder in (RUN, Path("runs/audit")))
    np.testing.assert_allclose(reloaded, trained, atol=1e-5)


def test_groups_that_are_kept_out_of_selection_give_a_run_that_compares():
    """Made splits follow --group_columns, so only such a run shares every test row with one that uses the groups."""
    data = ["--dataset", tiny.write_csv(Path("reviews.csv"), tiny.reviews(200)), *WORDS]
    tiny.train(Path("none"), *data)
    tiny.train(Path("grouped"), *data, "--group_columns", "topic")
    blind = tiny.train(Path("blind"), *data, "--group_columns", "topic", "--select", "label-balanced")
    assert blind["group_labels"] == {"training": None, "selection": None}
    assert [main(["compare", other, "grouped"]) for other in ("none", "blind")] == [0, 0]
