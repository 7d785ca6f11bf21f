"""From a Hub dataset through training and a push to a stranger's `pipeline()` and audit."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest
from huggingface_hub import ModelCard

from hf_margctrl.cli import main
from tests import tiny
from tests.hub_rules import metadata_errors
from tests.hub_stand_in import USER, WRITE_TOKEN
from tests.processes import python

QUICK = ["--num_train_epochs", "2", "--learning_rate", "0.003", "--per_device_train_batch_size", "16"]
STRANGER = """
import json, sys
from transformers import pipeline
texts, *ids = map(json.loads, sys.argv[1:])
answers = {id: [answer["label"] for answer in pipeline(model=id, task="text-classification")(texts)] for id in ids}
assert "hf_margctrl" not in sys.modules
print(json.dumps(answers))
"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def host_data_and_model(hub):
    tables = {name: pd.DataFrame(tiny.reviews(seed=seed)) for seed, name in enumerate(["train", "validation", "test"])}
    tables["test"].loc[::7, "label"] = "pos"  # so that no model is simply perfect
    hub.add("someone/reviews", {f"{name}.parquet": rows.to_parquet() for name, rows in tables.items()}, "dataset")
    hub.add("someone/encoder", Path(tiny.save_text_backbone("encoder")))
    return tables["test"]


def scores_on_card(repo_id):
    scores = ModelCard.load(repo_id).data.eval_results
    return {score.metric_type: score.metric_value for score in scores if score.dataset_split == "test"}


def test_pushed_models_give_anyone_the_numbers_on_their_cards(hub, capfd):
    test = host_data_and_model(hub)
    data = ["--dataset", "someone/reviews", "--group_columns", "topic"]
    modes = {"full": [], "lora": ["--lora"], "frozen": ["--freeze_backbone"], "adapter": ["--lora", "--adapter_only"]}
    pushing = ["--push_to_hub", "--hub_token", WRITE_TOKEN, "--save_strategy", "epoch"]
    for mode, flags in modes.items():
        tiny.train(Path(mode), "--loss", "sd", "--model", "someone/encoder", *data, *flags, *QUICK, *pushing)
        card = ModelCard.load(f"{USER}/{mode}").data
        assert (card.base_model, card.datasets) == ("someone/encoder", ["someone/reviews"])
        assert main(["audit", "--model", f"{USER}/{mode}", *data]) == 0
        audited = json.loads(Path("runs/audit/results.json").read_text())["splits"]["test"]
        on_card = scores_on_card(f"{USER}/{mode}")
        assert on_card == {key: audited[key] for key in {*on_card, "accuracy", "worst_group_accuracy"}}

    arguments = map(json.dumps, [list(test["text"]), *(f"{USER}/{mode}" for mode in ("full", "lora", "frozen"))])
    for repo_id, labels in json.loads(python("-c", STRANGER, *arguments)).items():
        right, on_card = test["label"] == labels, scores_on_card(repo_id)
        worst = right.groupby([test["label"], test["topic"]]).mean().min()
        assert (right.mean(), worst) == pytest.approx((on_card["accuracy"], on_card["worst_group_accuracy"]))

    assert len(hub.repo(f"{USER}/frozen").commits) == 2  # its creation and the whole model, never the bare head
    assert len(hub.repo(f"{USER}/full").commits) > 2
    written = [path.read_bytes() for path in Path().rglob("*") if path.is_file()]
    assert not any(WRITE_TOKEN.encode() in content for content in [*written, str(capfd.readouterr()).encode()])


def test_an_audit_and_the_cards_snippet_cut_text_as_training_did(hub, logged_in):
    host_data_and_model(hub)
    flags = ["--model", "someone/encoder", "--dataset", "someone/reviews", "--max_length", "4", "--max_steps", "2"]
    trained = tiny.train(Path("short"), *flags, "--push_to_hub")["splits"]["test"]
    assert main(["audit", "--model", f"{USER}/short", "--dataset", "someone/reviews"]) == 0
    audited = json.loads(Path("runs/audit/results.json").read_text())["splits"]["test"]
    assert audited["loss"] == pytest.approx(trained["loss"], abs=1e-5)
    snippet = re.search(r"```python\n(.*?)```", ModelCard.load(f"{USER}/short").text, re.DOTALL)[1]
    assert "truncation=True" in snippet
    exec(snippet)


def test_a_local_run_survives_a_failed_push_and_publishes_no_path(hub, logged_in, tmp_path, capsys):
    local = [
        "--model",
        tiny.save_image_backbone(tmp_path / "net"),
        "--dataset",
        tiny.write_image_folder(tmp_path / "im"),
    ]
    flags = [*local, "--group_columns", "ground", "--max_steps", "2", "--push_to_hub", "--hub_private_repo", "true"]
    hub.fail(500, "/commit/")
    assert main(["train", "--output_dir", "run", *flags]) == 2
    assert "`hf-margctrl push run`" in capsys.readouterr().err
    hub.faults.clear()
    assert main(["push", "run"]) == 0
    repo = hub.repo(f"{USER}/run")
    assert repo.private and repo.files["model.safetensors"] == Path("run/model.safetensors").read_bytes()
    assert set(repo.files) == {"README.md", "results.json", "config.json", "model.safetensors", "curves.png"}
    card = repo.files["README.md"].decode()
    assert not metadata_errors(card) and not {"base_model", "datasets"} & ModelCard(card).data.to_dict().keys()
    assert not [name for name, content in repo.files.items() if str(tmp_path).encode() in content]
    assert main(["audit", "--model", f"{USER}/run", "--dataset", "im", "--group_columns", "ground"]) == 0


@pytest.mark.parametrize(("token", "message"), [("", "needs a token"), ("hf_expired", "does not accept the token")])
def test_the_token_is_checked_before_training(hub, capsys, monkeypatch, token, message):
    monkeypatch.setenv("HF_TOKEN", token)
    monkeypatch.setattr("transformers.Trainer.train", pytest.fail)
    assert main(["train", "--output_dir", "run", "--push_to_hub"]) == 2
    assert message in capsys.readouterr().err.splitlines()[-1]
