"""Finding, confirming and saving shortcuts through the commands."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy.stats import binomtest

from hf_margctrl.cli import main
from hf_margctrl.data.loading import load_task
from hf_margctrl.results.stored import read_predictions
from tests import tiny


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_MARGCTRL_CACHE", str(tmp_path / "cache"))


def audit(*flags):
    assert main(["audit", *map(str, flags)]) == 0
    return json.loads(Path("runs/audit/results.json").read_text()).get("shortcuts")


def train(*flags, folder="model"):
    return tiny.train(Path(folder), "--discover", "false", *flags)


def train_as_advised(printed, *flags):
    advice = shlex.split(printed.partition("hf-margctrl train ")[2].splitlines()[0])
    results = train(*advice, *flags, "--max_steps", 1, folder="fixed")
    assert results["method"] == "auto" and results["auto"]["shortcut_proven"]
    return results


def scored_table(n_rows=1200):
    """The young are predicted as spam, whatever they are."""
    generator = np.random.default_rng(0)
    labels, age = generator.choice(["ham", "spam"], n_rows), generator.uniform(10, 90, n_rows)
    predictions = np.where(age < 30, "spam", labels)
    others = {"order": np.argsort(np.argsort(age)), "confidence": age / 90, "other_model": predictions}
    return pd.DataFrame({"label": labels, "pred": predictions, "age": age, "site": np.arange(n_rows) % 3, **others})


def test_a_planted_word_comes_first_is_confirmed_and_can_be_trained_on(capsys):
    generator = np.random.default_rng(0)
    labels, splits = generator.integers(2, size=1600), np.repeat(["train", "validation", "test"], [900, 100, 600])
    has_word = generator.random(1600) < np.where(splits == "test", 0.3, np.where(labels, 0.8, 0.02))
    texts = [
        " ".join([f"w{word}" for word in generator.integers(40, size=8) + 8 * label] + ["Zebra"] * int(planted))
        for label, planted in zip(labels, has_word, strict=True)
    ]
    table = pd.DataFrame({"post": [f"={text}" for text in texts], "label": np.array(["no", "maybe"])[labels]})
    table.assign(split=splits).to_csv("posts.csv", index=False)
    data = ["--dataset", "posts.csv", "--label_names", "no", "maybe"]
    train(*data, "--model", "bag-of-words", "--num_train_epochs", 3)

    first = audit(*data, "--model", "model", "--save_groups")["found"][0]
    assert (first["kind"], first["cue"], first["word"], first["label"]) == ("word", 'contains "zebra"', "zebra", "no")
    assert all(has_word[int(row)] and labels[int(row)] == 0 for row in first["examples"])
    for trial in (first["confirmation"], first["confirmation"]["reverse"]):
        assert trial["flipped"] > 0.2 * trial["n"] and trial["control"]["flipped"] < 0.1 * trial["n"]
    assert "Zebra" in Path("runs/audit/report.html").read_text()
    assert texts[int(first["examples"][0])] not in Path("runs/audit/results.json").read_text()

    saved = pd.read_parquet("runs/audit/groups.parquet").set_index("row_id").loc[[str(row) for row in range(1600)]]
    assert (saved["model_labelled_1"] == "yes").tolist() == has_word.tolist() and (saved["split"] == splits).all()
    results = train_as_advised(capsys.readouterr().out, "--model", "bag-of-words")
    assert results["dataset"]["label_names"] == ["no", "maybe"]
    sizes = pd.crosstab(labels[1000:], has_word[1000:]).to_numpy().ravel().tolist()
    assert [group["n"] for group in results["splits"]["test"]["groups"]] == sizes


def test_a_planted_patch_comes_first_is_confirmed_and_can_be_trained_on(capsys):
    generator, patched = np.random.default_rng(0), {}
    for split, n_rows in {"train": 160, "validation": 20, "test": 160}.items():
        for index in range(n_rows):
            label = index % 2
            pixels = generator.integers(60, 160, (14, 14, 1)).repeat(3, axis=2)
            pixels[(slice(6, 8), slice(4, 10))[:: 1 - 2 * label]] += 15  # a faint bar, lying or standing
            path = Path("photos", split, ("lying", "standing")[label], f"{index}.png")
            patched[path.resolve()] = bool(generator.random() < 0.5 if split == "test" else label)
            if patched[path.resolve()]:
                pixels[-4:, -4:] = (0, 0, 255)
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.astype(np.uint8)).save(path)
    train("--dataset", "photos", "--model", "convnet-small", "--per_device_train_batch_size", 16, "--max_steps", 30)

    first = audit("--dataset", "photos", "--model", "model", "--save_groups")["found"][0]
    assert "blue" in first["cue"] and "bottom right" in first["cue"] and first["label"] == "lying"
    trial = first["confirmation"]
    assert trial["flipped"] > 0.8 * trial["n"] and trial["control"]["flipped"] < 0.2 * trial["n"]
    assert not Path("cache/features").exists()  # a one-off model leaves nothing there

    saved = pd.read_parquet("runs/audit/groups.parquet")
    assert {Path(row.image["path"]): row.model_labelled_1 == "yes" for row in saved.itertuples()} == patched
    results = train_as_advised(capsys.readouterr().out, "--model", "convnet-small")
    assert results["dataset"]["group_columns"] == ["model_labelled_1"] and results["splits"]["test"]["n"] == 160


def test_a_numeric_column_is_binned_while_ids_and_model_outputs_are_left_out(capsys):
    scored_table().to_csv("rows.csv", index=False)
    shortcuts = audit("--predictions", "rows.csv")
    (found,) = shortcuts["found"]
    assert found["cue"].startswith("age under") and (found["label"], found["towards"]) == ("ham", "spam")
    assert float(found["cue"].split()[-1]) == pytest.approx(30, abs=3)
    interval = binomtest(round(found["accuracy"] * found["n"]), found["n"]).proportion_ci(method="wilson")
    assert found["interval"] == pytest.approx(list(interval)) and found["confirmation"] is None
    assert shortcuts["found_on"] == 1200
    assert found["cue"] in capsys.readouterr().out
    assert audit("--predictions", "rows.csv", "--ignore_columns", "Age")["found"] == []


def test_groups_turn_the_search_off_and_a_flag_overrules_them():
    scored_table().to_csv("rows.csv", index=False)
    assert audit("--predictions", "rows.csv", "--group_columns", "site") is None
    assert audit("--predictions", "rows.csv", "--group_columns", "site", "--discover")["found"]
    assert audit("--predictions", "rows.csv", "--discover", "false") is None
    assert Path("runs/audit/report.html").exists()


def test_stored_text_is_searched_and_saved_without_torch_and_printed_harmlessly():
    table = scored_table()
    table["text"] = np.where(table["age"] < 30, "so \x1b cool", "so cool")
    table[["label", "pred", "text"]].to_parquet("rows.parquet")
    script = (
        "import sys; from hf_margctrl.cli import main;"
        "assert main('audit --predictions rows.parquet --save_groups --zero_shot_model none'.split()) == 0;"
        "assert not {'torch', 'transformers', 'datasets', 'sklearn'} & set(sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    assert 'contains "\\x1b"' in printed and "\x1b" not in printed
    task = load_task(dataset="runs/audit/groups.parquet", group_columns=["model_labelled_1"])
    assert task.label_names == ["ham", "spam"] and set(task.splits) == {"train", "validation", "test"}


def test_images_that_are_elsewhere_do_not_stop_an_audit_of_stored_predictions():
    scored_table(300).assign(image="gone.jpg", tags=[["a", "b"], [], None] * 100).to_parquet("rows.parquet")
    assert audit("--predictions", "rows.parquet")["found"][0]["kind"] == "column"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--predictions rows.csv --ignore_columns agee", "Did you mean 'age'"),
        ("--predictions rows.csv --save_groups", "--text_column"),
        ("--predictions rows.csv --save_groups --discover false", "need the search"),
        ("--model m --dataset runs/audit/groups.parquet --save_groups", "is being audited"),
    ],
)
def test_bad_flags_get_one_message(capsys, flags, message):
    scored_table(20).to_csv("rows.csv", index=False)
    assert main(["audit", *flags.split()]) == 2
    assert message in capsys.readouterr().err and not Path("runs").exists()


@pytest.mark.parametrize("flags", ["text_flags", "image_flags"])
def test_an_audit_reads_the_features_that_a_frozen_run_cached(request, monkeypatch, tmp_path, flags):
    monkeypatch.setenv("HF_MARGCTRL_CACHE", str(tmp_path / "cache"))
    dataset = request.getfixturevalue(flags)
    train(*dataset, "--freeze_backbone", "--max_steps", 2)
    cached = set(tmp_path.glob("cache/features/*/*.npy"))
    monkeypatch.setattr("hf_margctrl.models.answering.predict_logits", None)
    audit(*dataset[:2], "--model", "model", "--confirm", "false")
    assert cached and set(tmp_path.glob("cache/features/*/*.npy")) == cached
    trained, audited = read_predictions(Path("model"))["test"], read_predictions(Path("runs/audit"))["all"]
    rows = [audited.row_ids.to_pylist().index(row_id) for row_id in trained.row_ids.to_pylist()]
    torch.testing.assert_close(audited.logits[rows], trained.logits.copy(), atol=1e-3, rtol=1e-3)


def test_the_columns_behind_a_benchmarks_hidden_groups_are_not_searched_and_a_run_is_never_failed(monkeypatch):
    flags = ["--group_columns", "none", "--max_steps", 2]
    search = tiny.train(Path("hidden"), *flags)["shortcuts"]
    assert search["ignored_columns"] and "failed" not in search
    assert all(found["kind"] == "slice" for found in search["found"] + search["weak_spots"])
    monkeypatch.setattr("hf_margctrl.api.run.scores.discover", lambda *_: 1 / 0)
    assert tiny.train(Path("broken"), *flags)["shortcuts"]["failed"] == "ZeroDivisionError"
