"""Nothing of the user's is lost, on disk or on the Hub."""

from pathlib import Path

import pandas as pd
import pytest
from huggingface_hub import ModelCard

import hf_margctrl as mc
from hf_margctrl.cli import main
from tests import tiny
from tests.cases.rows import QUICK, perfect_model, reviews

TRAIN = [
    "train",
    "--dataset",
    "reviews.csv",
    "--model",
    "bag-of-words",
    "--max_steps",
    "4",
    "--discover",
    "false",
    "--output_dir",
    "run",
]


@pytest.fixture(autouse=True)
def data(in_empty_folder):
    reviews().to_csv("reviews.csv", index=False)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def stopped(monkeypatch, flags):
    """A run that is interrupted once it has checkpoints."""
    with monkeypatch.context() as patch:
        patch.setattr(mc.ERMTrainer, "after_training", lambda _: (_ for _ in ()).throw(KeyboardInterrupt))
        assert main([*flags, "--save_steps", "2"]) == 130


@pytest.mark.parametrize("overwrite", [[], ["--overwrite_output_dir"]])
def test_case_66_an_audit_never_replaces_its_input(overwrite):
    Path("d").mkdir()
    reviews().assign(prediction="pos").to_parquet("d/predictions.parquet")
    before = contents("d")
    assert main(["audit", "--predictions", "d/predictions.parquet", "--output_dir", "d", *overwrite]) == 2
    assert contents("d") == before


@pytest.mark.parametrize(
    "name", ["curves.png", "predictions.parquet", "README.md", "report.html", "_staged_data/a", "checkpoint-best/a"]
)
@pytest.mark.parametrize("after", ["nothing", "a stop", "a run"])
def test_case_67_the_users_files_survive(monkeypatch, name, after):
    if after == "a stop":
        stopped(monkeypatch, TRAIN)
    elif after == "a run":
        assert main(TRAIN) == 0
    Path("run", name).parent.mkdir(parents=True, exist_ok=True)
    Path("run", name).write_text("mine")
    if main(TRAIN) == 2:
        assert Path("run", name).read_text() == "mine"
    assert main([*TRAIN, "--overwrite_output_dir"]) == 0
    assert list(contents("run").values()).count(b"mine") == 1


def test_a_trainer_keeps_the_users_card(tmp_path):
    Path("README.md").write_text("mine")
    trainer = mc.ERMTrainer(
        model=tiny.vector_model(), args=tiny.arguments(tmp_path), train_dataset=tiny.vector_dataset()
    )
    for _ in range(2):
        trainer.create_model_card()
    assert [path.read_text() for path in Path().glob("README-*")] == ["mine"]


def test_predict_replaces_its_own_file_only_if_that_is_unchanged():
    flags = [
        "predict",
        "--model",
        perfect_model("model", ["neg", "pos"]),
        "--dataset",
        "reviews.csv",
        "--output_file",
        "out.csv",
    ]
    assert main(flags) == main(flags) == 0
    pd.read_csv("out.csv").assign(prediction="checked").to_csv("out.csv", index=False)
    assert main(flags) == 2 and set(pd.read_csv("out.csv")["prediction"]) == {"checked"}


def test_case_68_a_run_that_fails_costs_the_old_one_nothing():
    assert main([*TRAIN, "--save_steps", "2"]) == 0
    before = contents("run")
    again = [*TRAIN, "--save_steps", "1", "--overwrite_output_dir"]
    assert main([*again, "--learning_rate", "1e30", "--optim", "sgd"]) == 1
    assert before.items() <= contents("run").items() and any("checkpoint-4" in str(path) for path in before)
    assert main([*again, "--max_steps", "3"]) == 0
    assert [path.name for path in Path("run").iterdir() if path.is_dir()] == ["checkpoint-3"]


def test_case_69_another_model_of_the_same_name_is_another_run(monkeypatch, capsys):
    for seed, folder in enumerate(("a/final", "b/final")):
        tiny.text_model(seed=seed).distilbert.save_pretrained(folder)
        tiny.tokenizer().save_pretrained(folder)
    stopped(monkeypatch, [*TRAIN, "--model", "a/final"])
    assert main([*TRAIN, "--model", "b/final"]) == 2 and "differs in: weights" in capsys.readouterr().err
    assert main([*TRAIN, "--model", "a/final"]) == 0 and "Continuing" in capsys.readouterr().err


def test_case_70_an_adapter_never_replaces_its_base(hub, logged_in):
    base = hub.add("tester/base", Path(tiny.save_text_backbone("base")))
    adapter = [*TRAIN, "--lora", "--adapter_only", "--model"]
    assert main([*adapter, "tester/base", "--push_to_hub", "--hub_model_id", "base"]) == 2 and not Path("run").exists()
    assert main([*adapter, "base", "--output_dir", "base", "--overwrite_output_dir"]) == 2
    assert main([*adapter, "tester/base"]) == 0
    assert main(["push", "run", "--hub_model_id", "tester/base"]) == 2
    assert len(base.commits) == 1


def test_case_71_a_repair_over_its_source_keeps_the_card_and_leaves_no_old_weights(hub, logged_in):
    files = {path.name: path.read_bytes() for path in Path(perfect_model("model", ["neg", "pos"])).iterdir()}
    old = dict.fromkeys(["onnx/model.onnx", "pytorch_model.bin", "tf_model.h5", "openvino/openvino_model.xml"], "old")
    card = "---\nlicense: apache-2.0\nbase_model: some/bert\nlanguage: en\ntags: [reviews, onnx]\n---\nMy own words."
    repo = hub.add("tester/model", files | old | {"README.md": card, "LICENSE": "mine"})
    fixed = mc.repair("tester/model", "reviews.csv", shortcuts="words:film", freeze_backbone=True, **QUICK)
    for _ in range(2):
        fixed.push_to_hub("tester/model")
        pushed = ModelCard(repo.files["README.md"].decode())
        assert (pushed.data.license, pushed.data.base_model, pushed.data.language) == ("apache-2.0", "some/bert", "en")
        assert (
            pushed.text.count("My own words.") == 1 and "onnx" not in pushed.data.tags and "reviews" in pushed.data.tags
        )
        assert not old.keys() & repo.files.keys() and "LICENSE" in repo.files
