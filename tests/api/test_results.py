"""What the functions return, and `hf-margctrl predict`."""

import ast
import gc
import html
import json
import pickle
from importlib import metadata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from huggingface_hub import ModelCard
from transformers import pipeline

import hf_margctrl as mc
from hf_margctrl.cli import main
from hf_margctrl.results.records import Results
from tests import tiny
from tests.hub_stand_in import USER

STORED = Path(__file__).parents[1] / "formats/v1"


def test_a_saved_result_loads_as_it_was(fixed, fresh):
    loaded = mc.load_result(mc.load_result(fixed.folder).save("runs/fixed"))
    assert isinstance(loaded, mc.RepairResult) and loaded.verdict == fixed.verdict and loaded.splits == fixed.splits
    assert sorted(path.name for path in Path("runs/fixed").iterdir()) == sorted(loaded.record.files)
    pd.testing.assert_frame_equal(loaded.predict(fresh), fixed.predict(fresh), atol=1e-5)
    assert html.escape(Path("runs/fixed/report.html").read_text()) in loaded._repr_html_()


def test_saving_replaces_a_run_only_on_request_and_spares_other_files(leaning, fixed):
    mc.load_result(leaning.folder).save("run")
    Path("run/notes.txt").write_text("mine")
    with pytest.raises(mc.InputError, match="finished run"):
        mc.load_result(fixed.folder).save("run")
    mc.load_result(fixed.folder).save("run", overwrite=True)
    assert mc.load_result("run").verdict and Path("run/notes.txt").exists()


def test_an_unsaved_result_leaves_nothing_behind_and_a_saved_audit_can_be_named():
    rows = pd.DataFrame({"label": [0, 1] * 300, "age": np.arange(600) % 71 + 0.5})
    result = mc.audit(predictions=rows.assign(pred=np.where(rows["age"] < 20, 1, rows["label"])))
    scratch = result.folder
    result.save("audit")
    assert result.shortcuts[0].spec == mc.load_result("audit").shortcuts[0].spec == "found:audit#1"
    del result
    gc.collect()
    assert not scratch.exists()


def test_a_push_publishes_neither_a_found_phrase_nor_a_path(fixed, hub, logged_in):
    copy = mc.load_result(mc.load_result(fixed.folder).save("copy"))
    assert copy.push_to_hub(f"{USER}/fixed").endswith(f"{USER}/fixed")
    files = hub.repo(f"{USER}/fixed").files
    assert "repaired on" in files["README.md"].decode() and "predictions.parquet" not in files
    for name in ("README.md", "results.json"):
        assert "iphone" not in files[name].decode().lower() and str(fixed.folder.parent) not in files[name].decode()
    assert mc.load_model(f"{USER}/fixed").config.id2label == {0: "neg", 1: "pos"}


def test_an_audit_pushes_its_scores_into_the_card(found, hub, logged_in):
    repo = hub.add(f"{USER}/model", {"README.md": "My words."})
    found.push_to_hub(f"{USER}/model")
    card = ModelCard(repo.files["README.md"].decode())
    assert (
        found.splits["all"].accuracy in [score.metric_value for score in card.data.eval_results]
        and "My words." in card.text
    )


def test_a_bare_text_is_not_taken_for_a_dataset(leaning):
    with pytest.raises(mc.InputError, match="put it in a list"):
        leaning.predict("a good film " * 100)


def test_predictions_keep_the_frames_index_and_need_no_label(leaning, fresh):
    rows = fresh.drop(columns="label").set_axis([f"r{n}" for n in range(len(fresh))]).iloc[::-1].assign(text="other")
    predicted = leaning.predict(rows)
    assert list(predicted) == ["prediction", "probability_neg", "probability_pos"] and predicted.index.equals(
        rows.index
    )
    logits = leaning.model(
        **leaning.processing_class(rows["review"].tolist(), padding=True, return_tensors="pt")
    ).logits
    np.testing.assert_allclose(predicted.iloc[:, 1:], logits.softmax(dim=1).detach(), atol=1e-5)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "parquet"])
def test_the_predict_command_agrees_with_a_pipeline(suffix, capsys):
    tiny.text_model().save_pretrained("model")
    tiny.tokenizer().save_pretrained("model")
    rows = pd.DataFrame({"id": ["007", "-1", "=1+1"], "text": ["good film", "", 'a "bad",\nbook'], "prediction": "old"})
    rows.to_csv("new.csv", index=False)
    command = ["predict", "--model", "model", "--dataset", "new.csv", "--output_file"]
    assert [main([*command, name]) for name in (f"out.{suffix}", f"out.{suffix}", "new.csv")] == [0, 0, 2]
    assert "would be lost" in capsys.readouterr().err
    readers = {"jsonl": lambda path: pd.read_json(path, lines=True, dtype=False), "parquet": pd.read_parquet}
    read = readers.get(suffix, lambda path: pd.read_csv(path, sep="\t" if suffix == "tsv" else ",", dtype={"id": str}))
    written, answers = read(f"out.{suffix}"), pipeline("text-classification", "model")(rows["text"].tolist())
    assert written["id"].tolist() == ["007", "-1", "=1+1" if suffix in readers else "'=1+1"]
    assert written["text"][2] == rows["text"][2] and set(written["source_prediction"]) == {"old"}
    assert written["prediction"].tolist() == [answer["label"] for answer in answers]
    assert written.filter(like="probability_").max(axis=1).tolist() == pytest.approx(
        [one["score"] for one in answers], abs=1e-5
    )


def test_images_are_predicted_from_a_folder_and_trained_from_an_object(tmp_path):
    folder = tiny.write_image_folder(tmp_path / "squares", 40)
    backbone = mc.load_model(tiny.save_image_backbone("resnet"))
    run = mc.train(folder, model=backbone, freeze_backbone=True, max_steps=60, discover=False, output_dir="run")
    Path(folder, "metadata.csv").unlink()
    assert main(["predict", "--model", "run", "--dataset", folder, "--output_file", "out.csv"]) == 0
    written = pd.read_csv("out.csv")
    is_odd = written["image"].map(lambda path: int(Path(path).stem) % 2 == 1)
    assert (written["prediction"] == np.where(is_odd, "light", "dark")).mean() > 0.9
    assert run.record["command"] is None and backbone.config.num_labels == 5


def test_keywords_are_the_flags(frame):
    frame.to_csv("rows.csv", index=False)
    common = {"model": "bag-of-words", "loss": "sd", "max_steps": 3, "discover": False}
    run = mc.train(Path("rows.csv"), hp={"target_margin": {"pos": 2}}, label_names=("pos", "neg"), **common)
    assert tiny.train(Path("again"), *run.record.command.split()[2:])["splits"] == run.splits
    with pytest.raises(mc.InputError, match="learning_rate"):
        mc.train(frame, learning_rat=0.1)


@pytest.mark.parametrize("name", ["finished", "auto", "sweep"])
def test_a_released_run_loads_whole(name):
    result, stored = mc.load_result(STORED / name), json.loads((STORED / name / "results.json").read_text())
    assert result.record == stored == pickle.loads(pickle.dumps(Results.of(stored)))
    if name != "sweep":
        assert result.splits["test"].groups.to_pandas()["n"].sum() == stored["splits"]["test"]["n"]
        assert "Accuracy by" in result._repr_html_()
        assert len(result.predict(np.zeros((3, result.model.config.input_size)))) == 3


def test_an_editor_is_told_where_every_public_name_lives():
    stub = ast.parse(Path(mc.__file__).with_suffix(".pyi").read_text())
    homes = {name.name: node.module for node in stub.body if isinstance(node, ast.ImportFrom) for name in node.names}
    assert homes.keys() == set(mc.__all__) - {"WORST_GROUP_METRIC"}
    assert all(getattr(mc, name).__module__.startswith(home) for name, home in homes.items())
    assert mc.__version__ == metadata.version("hf-margctrl")
