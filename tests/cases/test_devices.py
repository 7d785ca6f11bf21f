"""Every method and command on a second device, and what the code assumes of launchers and of the Hub."""

import gc
import json
from pathlib import Path

import pandas as pd
import pytest
import torch
from accelerate.utils import get_cpu_distributed_information

import hf_margctrl as mc
from hf_margctrl.cli import main
from hf_margctrl.data.processes import is_main_process, n_processes
from hf_margctrl.methods import METHODS
from tests import tiny
from tests.cases.rows import noise
from tests.preferences import made
from tests.stand_in_device import stand_in_device

QUICK = ["--max_steps", "2", "--heat_maps", "false", "--zero_shot_model", "none", "--concept_model", "none"]
TEXT = ["--dataset", "reviews.csv", *QUICK]


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_MARGCTRL_CACHE", str(tmp_path / "cache"))
    tiny.write_csv(Path("reviews.csv"), tiny.reviews(120))
    tiny.save_text_backbone("encoder")
    tiny.text_model(names=["neg", "pos"]).save_pretrained("model")
    tiny.tokenizer().save_pretrained("model")


@pytest.fixture
def device():
    with stand_in_device() as device:
        yield device


def run(device, *flags):
    before = device.n_passes
    assert main(list(map(str, flags))) == 0
    assert device.n_passes > before


def test_the_stand_in_is_strict(device):
    there = torch.ones(3).to("cuda")
    assert (there * 2).device.type == "cuda" and there.cpu().numpy().tolist() == [1, 1, 1]
    for fault in (lambda: there + torch.ones(3), there.numpy, there.double):
        with pytest.raises((RuntimeError, TypeError)):
            fault()


@pytest.mark.parametrize("method", METHODS)
def test_case_88_every_method_trains_on_a_device(device, method):
    data = [
        "--dataset",
        tiny.write_image_folder(Path("photos")),
        "--model",
        tiny.save_image_backbone("net"),
        "--group_columns",
        "ground",
        *QUICK,
    ]
    data = data if method == "hex" else [*TEXT, "--model", "encoder", "--group_columns", "topic"]
    noise(200).assign(topic=["a", "b"] * 100).to_csv("noise.csv", index=False)  # of which XRM's twins get some wrong
    own = {
        "auto": "--budget 1",
        "biased": "--model bag-of-words",
        "xrm": "--model bag-of-words --dataset noise.csv",
    }
    run(device, "train", *data, "--loss", method, *own.get(method, "").split())


@pytest.mark.parametrize("mode", [["--freeze_backbone"], ["--lora"], ["--train_layers", "1"]], ids=lambda mode: mode[0])
@pytest.mark.parametrize("kind", ["text", "image"])
def test_every_mode_trains_on_a_device(device, kind, mode):
    data = ["--dataset", "reviews.csv", "--model", "encoder"]
    if kind == "image":
        data = ["--dataset", tiny.write_image_folder(Path("photos")), "--model", tiny.save_image_backbone("net")]
    run(device, "train", *data, *QUICK, *mode, "--loss", "auto", "--budget", "1", "--heat_maps", "true")


@pytest.mark.parametrize(
    "command", ["train --loss auto --budget 1", "train --loss dfr", "repair --shortcut words:film"]
)
def test_case_88_several_labels_train_on_a_device(device, command):
    rows = [row | {"label": f"{row['label']},{row['topic']}"} for row in tiny.reviews(200)]
    data = ["--dataset", tiny.write_csv(Path("tags.csv"), rows), "--multi_label", "--select", "label-balanced", *QUICK]
    run(device, "train", *data, "--model", "encoder", "--output_dir", "tags")
    run(device, *command.split(), *data, "--model", "tags" if "repair" in command else "encoder")


def test_pairs_of_answers_are_trained_on_and_judged_on_a_device(device):
    made.pairs(longer=0.8).to_csv("pairs.csv", index=False)
    data = ["--dataset", "pairs.csv", "--shortcut", "length"]
    run(device, "train", *data, *QUICK, "--model", "encoder", "--budget", "1", "--output_dir", "reward")
    run(device, "audit", *data, "--model", made.save_t5("t5"), "--prompt", "{first} {second}", "--answers", "a", "it")


def test_every_command_gives_the_cpus_predictions_on_a_device():
    given = ["--model", "model", "--dataset", "reviews.csv"]
    assert main(["predict", *given, "--output_file", "cpu.csv"]) == 0
    with stand_in_device() as device:
        run(device, "predict", *given, "--output_file", "device.csv")
        run(device, "audit", *given, "--shortcut", "words:film", *QUICK[4:])
        run(device, "repair", *given, "--shortcut", "words:film", "--budget", "1", *QUICK)
        sweep = ["--loss", "erm", "sd", "--trials", "2", "--seeds", "0", "--max_steps", "2", "--model", "encoder"]
        run(device, "sweep", *given[2:], *sweep, "--freeze_backbone")
        run(device, "sweep", *given[2:], *sweep, "--lora", "--output_dir", "lora")
        run(
            device,
            "train",
            "--dataset",
            tiny.write_tones(),
            "--model",
            tiny.save_audio_backbone("ears", "wav2vec2"),
            *QUICK,
        )
        run(device, "train", "--dataset_config", "n=40,d=4", *QUICK)
    pd.testing.assert_frame_equal(pd.read_csv("device.csv"), pd.read_csv("cpu.csv"), atol=1e-5)


@pytest.mark.parametrize("mode", [["--lora", "--lora_rank", "1"], ["--train_layers", "1"]], ids=lambda mode: mode[0])
@pytest.mark.parametrize(("bf16", "copies"), [("false", 1.0), ("true", 0.5)])
def test_case_89_the_device_holds_one_copy(device, monkeypatch, mode, bf16, copies):
    model = tiny.text_model()
    model.resize_token_embeddings(200_000, mean_resizing=False)
    model.distilbert.save_pretrained("encoder")
    gc.collect()
    before = device.bytes_in_use()
    held, step = [], mc.ERMTrainer.training_step
    monkeypatch.setattr(
        mc.ERMTrainer,
        "training_step",
        lambda *given: (gc.collect(), held.append(device.bytes_in_use()), step(*given))[2],
    )
    run(device, "train", *TEXT, "--model", "encoder", *mode, "--bf16", bf16, "--output_dir", "run")
    assert (max(held) - before) / (4 * model.num_parameters()) == pytest.approx(copies, abs=0.05)
    saved = mc.load_model("run").get_input_embeddings().weight
    assert torch.equal(saved, model.get_input_embeddings().weight)


def test_case_90_the_batch_halves_until_it_fits(device):
    whole = mc.audit("model", "reviews.csv", discover=False).splits["all"]
    device.most_rows = 5
    assert mc.audit("model", "reviews.csv", discover=False).splits["all"].loss == pytest.approx(whole.loss, abs=1e-5)


@pytest.mark.parametrize(
    "command", ["audit", "predict --output_file out.csv", "repair --shortcut words:film --max_steps 2"]
)
def test_case_90_use_cpu_leaves_the_device_alone(device, command):
    assert main([*command.split(), "--model", "model", "--dataset", "reviews.csv", "--use_cpu"]) == 0
    assert device.n_passes == 0


def test_case_90_the_batch_size_is_followed(device):
    run(
        device,
        "predict",
        "--model",
        "model",
        "--dataset",
        "reviews.csv",
        "--output_file",
        "a.csv",
        "--per_device_eval_batch_size",
        1,
    )
    assert device.n_passes > 120


def test_case_91_the_model_is_saved_before_any_wait(hub, logged_in, monkeypatch):
    hub.fail(429, "/api/repos/create", times=3, headers={"Retry-After": "1900"})
    was_saved = []
    monkeypatch.setattr(
        "hf_margctrl.report.hub.limits.time.sleep", lambda _: was_saved.append(Path("run/model.safetensors").exists())
    )
    assert main(["train", *TEXT, "--model", "encoder", "--output_dir", "run", "--push_to_hub"]) == 0
    assert set(was_saved) == {True} and "model.safetensors" in hub.repo("tester/run").files


def test_case_92_a_revision_is_pinned_and_recorded(hub):
    repo = hub.add("tester/model", Path("model"))
    first = repo.branches["main"]
    config = json.loads(repo.files["config.json"]) | {
        "id2label": {0: "pos", 1: "neg"},
        "label2id": {"pos": 0, "neg": 1},
    }
    second = repo.commit(repo.files | {"config.json": json.dumps(config).encode()})
    old, new = (mc.audit("tester/model", "reviews.csv", discover=False, model_revision=own) for own in (first, None))
    assert old.splits["all"].accuracy == pytest.approx(1 - new.splits["all"].accuracy)
    assert [one.record["model"]["revision"] for one in (old, new)] == [first, second]
    trained = mc.train("reviews.csv", model="tester/model", lora=True, adapter_only=True, max_steps=1, discover=False)
    assert f"--model_revision {second}" in trained.record.command
    assert json.loads((trained.folder / "adapter_config.json").read_text())["revision"] == second


@pytest.mark.parametrize("prefix", [None, "PMI_", "OMPI_COMM_WORLD_", "MV2_COMM_WORLD_"])
@pytest.mark.parametrize("rank", [0, 1])
def test_case_93_the_main_process_is_accelerates(monkeypatch, prefix, rank):
    monkeypatch.setenv(f"{prefix or ''}RANK", str(rank))
    monkeypatch.setenv(f"{prefix or 'WORLD_'}SIZE", "2")
    theirs = get_cpu_distributed_information()
    assert (is_main_process(), n_processes()) == (theirs.rank == 0, theirs.world_size)
    assert main(["audit", "--model", "model", "--dataset", "reviews.csv", "--discover", "false"]) == 0
    assert Path("runs/audit").exists() == (rank == 0)
