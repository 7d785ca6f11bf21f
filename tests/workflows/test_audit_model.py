"""`hf-margctrl audit --model`."""

import json
from pathlib import Path

import pandas as pd
import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForSequenceClassification, pipeline

from hf_margctrl.cli import main
from tests import tiny
from tests.hub_stand_in import USER

NLI = ["entailment", "neutral", "contradiction"]
TEXTS = ["good film", "bad book", "it was a very"]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_model(names, predicted_ids):
    """A model that gives each of TEXTS the matching one of `predicted_ids`, and a table labelled 0, 1, 2."""
    model, tokenizer, features = tiny.text_model(len(names)).eval(), tiny.tokenizer(), []
    model.config.id2label = dict(enumerate(names))
    model.classifier.register_forward_pre_hook(lambda _, inputs: features.append(inputs[0]))
    with torch.no_grad():
        model(**tokenizer(TEXTS, padding=True, return_token_type_ids=False, return_tensors="pt"))
        wanted = 5 * torch.eye(len(names))[predicted_ids] - model.classifier.bias
        model.classifier.weight.copy_((torch.linalg.pinv(features[0]) @ wanted).T)
    model.save_pretrained("model")
    tokenizer.save_pretrained("model")
    pd.DataFrame({"text": TEXTS, "label": NLI}).to_csv("rows.csv", index=False)


def audit(*flags, model="model"):
    return main(["audit", "--model", model, "--dataset", "rows.csv", *flags])


def scored():
    (split,) = json.loads(Path("runs/audit/results.json").read_text())["splits"].values()
    return split


def test_labels_are_matched_by_name_whatever_their_order_and_case(capsys):
    save_model(["CONTRADICTION", "NEUTRAL", "ENTAILMENT"], [2, 1, 0])
    assert audit("--label_names", *NLI) == 0
    assert (scored()["accuracy"], scored()["warnings"]) == (1.0, [])
    assert "CONTRADICTION -> contradiction" in capsys.readouterr().out
    assert [logits.argmax() for logits in pd.read_parquet("runs/audit/predictions.parquet")["logits"]] == [0, 1, 2]


def test_unnamed_labels_are_never_reordered_unasked(capsys):
    save_model(["LABEL_0", "LABEL_1", "LABEL_2"], [1, 2, 0])
    assert audit("--label_names", *NLI) == 0
    assert scored()["accuracy"] == 0.0 and "label order" in capsys.readouterr().err
    assert audit("--label_names", *NLI, "--label_map", "0=2", "1=0", "2=1") == 0
    assert scored()["accuracy"] == 1.0


def test_a_class_that_the_data_lacks_is_a_mistake():
    save_model([*NLI, "other"], [0, 3, 2])
    assert audit() == 0
    assert scored()["accuracy"] == pytest.approx(2 / 3) and "no class other" in scored()["warnings"][0]


def test_a_private_hub_model_scores_as_its_pipeline_does(hub, logged_in):
    save_model(["pos", "neg"], [0, 1, 0])
    hub.add(f"{USER}/model", Path("model"), private=True)
    rows = pd.DataFrame(tiny.reviews(40))
    rows.to_csv("rows.csv", index=False)
    assert audit("--group_columns", "topic", model=f"{USER}/model") == 0
    rows["predicted"] = [answer["label"] for answer in pipeline("text-classification", "model")(list(rows["text"]))]
    expected = (rows["predicted"] == rows["label"]).groupby([rows["label"], rows["topic"]]).mean()
    assert [group["accuracy"] for group in scored()["groups"]] == pytest.approx(expected.tolist())


def test_a_checkpoint_whose_head_would_be_random_is_refused(capsys):
    pd.DataFrame(tiny.reviews(4)).to_csv("rows.csv", index=False)
    base = AutoModelForSequenceClassification.from_pretrained(tiny.save_text_backbone("backbone"))
    get_peft_model(base, LoraConfig(target_modules=["q_lin"])).save_pretrained("adapter")
    for model in ("backbone", "adapter"):
        assert audit(model=model) == 2
        assert "which would be random" in capsys.readouterr().err
    assert not Path("runs").exists()


def test_a_model_of_another_kind_or_other_classes_is_refused(capsys):
    save_model(["yes", "maybe", "no"], [0, 1, 2])
    assert audit() == 2
    assert "--label_map" in capsys.readouterr().err
    assert audit(model=tiny.save_image_backbone("resnet")) == 2
    assert "takes image input" in capsys.readouterr().err


@pytest.mark.parametrize(("fault", "message"), [(None, "gated"), (500, "Try again later"), ("drop", "Try again later")])
def test_a_gated_dataset_and_a_failing_hub_get_one_message(hub, instant_retries, capsys, fault, message):
    save_model(NLI, [0, 1, 2])
    hub.add("someone/rows", {"README.md": "", "test.csv": Path("rows.csv").read_text()}, "dataset", gated=True)
    hub.add("someone/model", Path("model"))
    if fault:
        hub.fail(fault)
    assert (audit(model="someone/model") if fault else audit("--dataset", "someone/rows")) == 2
    (line,) = [line for line in capsys.readouterr().err.splitlines() if line.startswith("hf-margctrl")]
    assert message in line
