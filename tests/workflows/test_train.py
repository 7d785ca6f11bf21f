import dataclasses
import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from transformers import TrainingArguments

from hf_margctrl import load_model
from hf_margctrl.cli import main
from hf_margctrl.data.loading import load_task
from hf_margctrl.errors import InputError
from hf_margctrl.results.stored import read_predictions
from hf_margctrl.settings.training import check_flag_names
from tests import tiny

QUICK = ["--max_steps", 6, "--per_device_train_batch_size", 16, "--learning_rate", 0.01]


@pytest.mark.parametrize(
    ("flags", "lowest", "highest"),
    [
        ("--loss erm", 0, 0.5),
        ("--loss sd", 0.95, 1),
        # These share that preset, and need fewer than its 1,500 steps.
        *((f"--loss {loss} --max_steps 600", 0.95, 1) for loss in ("sigma-damp", "sigma-stitch", "marg-log")),
    ],
)
def test_the_linear_task_with_its_preset(tmp_path, flags, lowest, highest):
    results = tiny.train(tmp_path, *flags.split())
    assert lowest <= results["splits"]["test"]["worst_group_accuracy"] <= highest
    assert not results["splits"]["test"]["warnings"]
    test = load_task().splits["test"]
    scores = load_model(tmp_path)(torch.tensor(test["inputs"][:])).logits.detach()
    assert scores[:, 0].numpy() == pytest.approx(read_predictions(tmp_path)["test"].logits[:, 1], abs=1e-3)


def test_a_run_leaves_its_record_and_the_command_that_repeats_it(tmp_path, text_flags, capsys, monkeypatch):
    results = tiny.train(
        tmp_path / "run", *text_flags, *QUICK, "--loss", "sd", "--hp", "target_margin=pos:2", "--seed", 3
    )
    shown = capsys.readouterr()
    assert "neg, topic=film" in shown.out and "95% interval" in shown.out and "6/6" in shown.err
    assert sorted(path.name for path in (tmp_path / "run").iterdir()) == sorted(results["files"])
    assert {"curves.png", "predictions.parquet", "model.safetensors"} <= set(results["files"])
    assert (results["format_version"], results["kind"], results["method"]) == (1, "train", "sd")
    assert results["hyperparameters"] == {"penalty": 0.1, "target_margin": {"pos": 2}}
    assert str(tmp_path) not in json.dumps(results)
    monkeypatch.chdir(tmp_path)
    assert tiny.train(tmp_path / "again", *shlex.split(results["command"])[2:])["splits"] == results["splits"]


def test_the_curves_are_drawn_whatever_the_classes_are_called(tmp_path, real_plots):
    rows = [row | {"label": {"neg": "猫", "pos": r"$\unknown$"}[row["label"]]} for row in tiny.reviews()]
    tiny.train(
        tmp_path / "run", "--dataset", tiny.write_csv(tmp_path / "odd.csv", rows), "--model", "bag-of-words", *QUICK
    )
    with Image.open(tmp_path / "run/curves.png") as plot:
        assert plot.width > 500 and plot.convert("L").getextrema() == (0, 255)


def test_test_labels_and_unused_groups_never_reach_the_weights(tmp_path, text_flags):
    def weights(name, change):
        rows = [
            row | {"split": ["train", "train", "train", "validation", "test"][index // 10 % 5]}
            for index, row in enumerate(tiny.reviews(200))
        ]
        data = tiny.write_csv(tmp_path / f"{name}.csv", [change(row) for row in rows])
        flags = ["--dataset", data, "--select", "label-balanced", "--tune_threshold", "--loss", "sd"]
        results = tiny.train(tmp_path / name, *text_flags, *QUICK, *flags)
        assert results["group_labels"] == {"training": None, "selection": None}
        assert results["splits"]["test"]["worst_group_accuracy"] is not None
        return load_file(tmp_path / name / "model.safetensors")

    generator = np.random.default_rng(0)

    def scrambled(row):
        label = generator.choice(["pos", "neg"]) if row["split"] == "test" else row["label"]
        return row | {"label": label, "topic": generator.choice(["film", "book"])}

    torch.testing.assert_close(weights("plain", dict), weights("scrambled", scrambled), rtol=0, atol=0)


def test_patience_stops_early_on_the_best_weights(tmp_path):
    results = tiny.train(tmp_path, "--loss", "sd", "--patience", 2, "--eval_steps", 20)
    curves = results["history"]["validation"]
    assert curves["step"][-1] < 300
    assert (
        results["selection"]["value"]
        == max(map(min, curves["accuracy"]))
        == results["splits"]["validation"]["worst_group_accuracy"]
    )


def test_a_finished_run_is_replaced_only_on_request(tmp_path, capsys, monkeypatch):
    first = tiny.train(tmp_path, "--max_steps", 2)
    (tmp_path / "notes.txt").write_text("mine")
    assert main(["train", "--output_dir", str(tmp_path), "--loss", "sd"]) == 2
    assert "--overwrite_output_dir" in capsys.readouterr().err
    assert json.loads((tmp_path / "results.json").read_text()) == first
    assert tiny.train(tmp_path, "--max_steps", 2, "--loss", "sd", "--overwrite_output_dir")["method"] == "sd"
    assert (tmp_path / "notes.txt").read_text() == "mine"
    monkeypatch.chdir(tmp_path)
    assert [main(["train", "--max_steps", "2"]) for _ in range(2)] == [0, 0]
    assert sorted(path.name for path in Path("runs").iterdir()) == ["linear-erm", "linear-erm-2"]


def test_a_folder_of_the_users_own_is_not_written_over(tmp_path, capsys):
    (tmp_path / "README.md").write_text("mine")
    assert main(["train", "--output_dir", str(tmp_path)]) == 2
    assert "README.md" in capsys.readouterr().err and (tmp_path / "README.md").read_text() == "mine"


def test_flags_override_a_config_file(tmp_path):
    config = tmp_path / "run.yaml"
    config.write_text("loss: sd\nhp: {penalty: 0.5, target_margin: [0, 2]}\nlearning_rate: 1e-3\nmax_steps: 9\n")
    results = tiny.train(tmp_path / "run", "--config", config, "--max_steps", 2, "--hp", "penalty=0.25")
    assert results["hyperparameters"] == {"penalty": 0.25, "target_margin": [0, 2]}
    assert (results["settings"]["learning_rate"], results["settings"]["max_steps"]) == (1e-3, 2)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--loss sigma", "sigma-damp, sigma-stitch"),
        ("--loss sd --hp lam=1", "penalty, target_margin"),
        ("--loss sd --hp penalty=much", "expected a number"),
        ("--loss sd --hp target_margin=cat:1", "Valid choices: -1, 1"),
        ("--loss sd --method marg-log", "cannot be combined"),
        ("--group_columns site", "shortcut"),
        ("--group_columns none --select worst-group", "--group_columns"),
        ("--learning_rat 1", "Did you mean '--learning_rate'"),
        ("--learning_rate -1", "above 0"),
        ("--optim adamz", "adamw_torch"),
        ("--balance all", "'none', 'class', 'group'"),
        ("--lora", "from scratch"),
        ("--model nobody/nothing", "facebook/dinov2-small"),
        ("--model ./not/a/folder", "no such folder"),
    ],
)
def test_bad_input_exits_with_2_and_one_message(tmp_path, capsys, hub, flags, expected):
    assert main(["train", "--output_dir", str(tmp_path / "run"), *flags.split()]) == 2
    error = capsys.readouterr().err
    assert expected in error and error.count("error:") == 1 and "Traceback" not in error
    assert not (tmp_path / "run").exists()


def test_help_and_unknown_choices_import_no_torch():
    script = (
        "import sys; from hf_margctrl.cli import main; assert main(['train', '--loss', 'x']) == 2\n"
        "assert main(['train', '--learning_rat', '1']) == 2\n"
        "try: main(['train', '--help'])\n"
        "except SystemExit: print(sorted({'torch', 'numpy', 'transformers'} & set(sys.modules)))"
    )
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "sigma-stitch" in output and output.endswith("[]\n")


def test_the_early_check_knows_every_training_argument():
    check_flag_names([f"--{field.name}" for field in dataclasses.fields(TrainingArguments) if field.init], [])
    with pytest.raises(InputError, match="Did you mean '--seed'"):
        check_flag_names(["--sed=1"], [])


@pytest.mark.parametrize("failure", [500, "drop"])
def test_an_unreachable_hub_exits_with_2(tmp_path, text_flags, capsys, hub, instant_retries, failure):
    hub.fail(failure)
    assert main(["train", "--output_dir", str(tmp_path / "run"), *text_flags, "--model", "someone/encoder"]) == 2
    assert "the Hub cannot be reached" in capsys.readouterr().err


def test_pickled_weights_are_not_loaded(tmp_path, text_flags, capsys):
    weights = Path(text_flags[-1], "model.safetensors")
    torch.save(load_file(weights), weights.with_name("pytorch_model.bin"))
    weights.unlink()
    assert main(["train", "--output_dir", str(tmp_path / "run"), *text_flags]) == 2
    assert "no safetensors weights" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("error", "status", "expected"),
    [
        (KeyboardInterrupt(), 130, "interrupted"),
        (OSError(28, "No space left on device"), 1, "the disk is full"),
        (torch.OutOfMemoryError("CUDA out of memory."), 1, "--per_device_train_batch_size"),
    ],
)
def test_a_stopped_run_says_how_to_go_on(tmp_path, capsys, monkeypatch, error, status, expected):
    def fail(*arguments):
        raise error

    with monkeypatch.context() as patch:
        patch.setattr("hf_margctrl.api.run.storing.save_classifier", fail)
        assert main(["train", "--output_dir", str(tmp_path), "--max_steps", "4", "--save_steps", "2"]) == status
    message = capsys.readouterr().err.splitlines()[-1]
    assert expected in message and "run the same command" in message
    tiny.train(tmp_path, "--max_steps", 4, "--save_steps", 2)
    assert "Continuing from" in capsys.readouterr().err
