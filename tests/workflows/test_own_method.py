"""A user's method in one file, and a margin loss with a named shortcut."""

import json
import shlex
from pathlib import Path

import pytest
import torch.nn.functional as F
from transformers import pipeline

import hf_margctrl as mc
from hf_margctrl.cli import main
from tests import tiny
from tests.shortcuts.made import reviews, vectors, worst_group

FILE = """
import torch.nn.functional as F
import hf_margctrl as mc

class Backwards(mc.GroupTrainer):
    sign: float = 1

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        labels = inputs.pop("labels")
        outputs = model(**inputs)
        loss = F.cross_entropy(self.sign * outputs.logits, labels)
        return (loss, outputs) if return_outputs else loss

class Helper:
    pass
"""
QUICK = {"max_steps": 30, "select": "last", "discover": False, "disable_tqdm": True}


@pytest.fixture(autouse=True)
def with_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(FILE)
    vectors(300)[0].to_parquet("rows.parquet")


def test_it_trains_under_its_own_name_with_its_own_hyperparameters(tmp_path):
    flags = [
        "--dataset",
        "rows.parquet",
        "--loss",
        f"{tmp_path}/mine.py:Backwards",
        "--max_steps",
        30,
        "--select",
        "last",
    ]
    plain, backwards = tiny.train(Path("plain"), *flags), tiny.train(Path("run"), *flags, "--hp", "sign=-0.5")
    assert plain["splits"]["test"]["accuracy"] > 0.85 and backwards["splits"]["test"]["accuracy"] < 0.15
    assert (backwards["method"], backwards["loss"], backwards["hyperparameters"]) == (
        "Backwards",
        "Backwards",
        {"sign": -0.5},
    )
    card = Path("run/README.md").read_text(encoding="utf-8")
    assert "Method: Backwards" in card and "--loss mine.py:Backwards" in card and str(tmp_path) not in card


def test_a_class_is_taken_as_it_is_with_the_keywords_of_its_init():
    class Flipped(mc.GroupTrainer):
        def __init__(self, *args, flips=False, **kwargs):
            super().__init__(*args, **kwargs)
            self._flips = flips

        def example_losses(self, logits, labels):
            return F.cross_entropy(logits, 1 - labels if self._flips else labels, reduction="none")

    runs = [mc.train("rows.parquet", loss=Flipped, hp=hp, **QUICK) for hp in ({}, {"flips": True})]
    assert runs[0].splits["test"].accuracy > 0.85 > 0.15 > runs[1].splits["test"].accuracy
    assert (runs[1].record["method"], runs[1].record["hyperparameters"]) == ("Flipped", {"flips": True})
    with pytest.raises(mc.InputError, match="no subclass"):
        mc.train("rows.parquet", loss=dict)


def test_a_sweep_takes_it_and_trains_it_again_once_its_file_has_changed():
    def winner():
        flags = (
            "--dataset rows.parquet --loss erm mine.py:Backwards --space Backwards:sign=-1,1 --search grid --seeds 0"
        )
        fixed = "--max_steps 20 --learning_rate 0.05 --weight_decay 0"
        assert main(["sweep", *flags.split(), *fixed.split()]) == 0
        methods = json.loads(Path("runs/sweep/results.json").read_bytes())["methods"]
        assert [method["method"] for method in methods] == ["erm", "Backwards"]
        return methods[1]["winners"]["label-balanced"]

    first = winner()
    assert first["parameters"] == {"sign": 1} and main(shlex.split(first["command"])[1:]) == 0
    Path("mine.py").write_text(FILE.replace("self.sign", "-self.sign"))
    assert winner()["parameters"] == {"sign": -1}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--loss mine.py", "as in my_file.py:MyTrainer"),
        ("--loss other.py:Backwards", "Cannot find"),
        ("--loss mine.py:Helper", "Valid choices: Backwards"),
        ("--loss mine.py:Backwards --hp sing=1", "Did you mean 'sign'"),
        ("--loss mine.py:Backwards --method dfr", "derive it from DFRTrainer"),
        ("--loss broken.py:Mine", "ZeroDivisionError"),
    ],
)
def test_a_slip_gets_one_message(capsys, flags, message):
    Path("broken.py").write_text("1 / 0")
    assert main(["train", "--dataset", "rows.parquet", *flags.split()]) == 2
    assert message in capsys.readouterr().err and not Path("runs").exists()


@pytest.mark.parametrize("cure", ["removed", "randomised", "adjusted"])
def test_a_margin_loss_trains_on_the_cured_rows(cure):
    cues = ("", "it was a film")
    rows, topics = reviews(800, 0.95, cues)
    flags = {
        "model": tiny.save_sentence_encoder("encoder"),
        "freeze_backbone": True,
        "max_steps": 200,
        "discover": False,
        "select": "last",  # too few validation rows go against the cue to choose by
    }
    plain = mc.train(rows, loss="sd", **flags)
    named = {"removed": "words:it was a film", "adjusted": "column:topic"}.get(cure)
    named = named or mc.audit(plain, rows.assign(text=rows["text"] + " a"), zero_shot_model="none").shortcuts[0]
    run = mc.train(rows.assign(topic=topics), loss="sd", shortcuts=named, output_dir="run", **flags)
    fresh = reviews(600, 0.5, cues, seed=1)
    assert run.record["loss"] == "sd" and worst_group(run, *fresh) > 0.7 > 0.5 > worst_group(plain, *fresh)
    with_it, without = pipeline("text-classification", "run")(["it was a film bad", "bad"])
    assert (with_it == without) == (cure == "removed")
