"""Ctrl-C, a full disk and a lack of memory each end a command with one message, whose advice works."""

import gc
import io
import re
import signal
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch

from hf_margctrl.cli import main, parse_settings
from hf_margctrl.models.vector import VectorClassifier
from tests import tiny

SMALL = ["--dataset_config", "n=40,d=4"]
COMMANDS = {
    "train": ["train", *SMALL, "--max_steps", "6", "--save_steps", "1"],
    "sweep": ["sweep", *SMALL, "--max_steps", "3", "--loss", "sd", "--trials", "2", "--seeds", "0", "--fast_path", "0"],
    "audit": ["audit", *SMALL, "--model", "model"],
}
needs_full_device = pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")


def press_ctrl_c():
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        signal.raise_signal(signal.SIGINT)
    finally:
        signal.signal(signal.SIGINT, earlier)


def fill_the_disk_with_weights():
    raise safetensors.SafetensorError("Error while serializing: I/O error: No space left on device (os error 28)")


STOPS = [
    pytest.param(press_ctrl_c, 130, "interrupted", id="Ctrl-C"),
    pytest.param(lambda: torch.empty(1 << 58), 1, "out of memory", id="memory"),
    pytest.param(lambda: Path("/dev/full").write_text("x"), 1, "disk is full", id="file", marks=needs_full_device),
    pytest.param(lambda: torch.save([0], "/dev/full"), 1, "disk is full", id="checkpoint", marks=needs_full_device),
    pytest.param(fill_the_disk_with_weights, 1, "disk is full", id="weights"),
]


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.vector_model().save_pretrained("model")


def run_until(stop, arguments, calls):
    """The exit status of a command whose model calls `stop` from its forward pass number `calls` on."""
    forward, count = VectorClassifier.forward, iter(range(1, 1000))

    def stopping(self, inputs, labels=None):
        if next(count) >= calls:
            stop()
        return forward(self, inputs, labels)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(VectorClassifier, "forward", stopping)
        return main([*arguments, "--output_dir", "run"])


@pytest.mark.parametrize(("stop", "status", "cause"), STOPS)
@pytest.mark.parametrize("name", COMMANDS)
def test_one_message_comes_last_and_the_same_command_goes_on(capsys, name, stop, status, cause):
    assert run_until(stop, COMMANDS[name], calls=1 if name == "audit" else 8) == status
    printed = capsys.readouterr().err
    message = printed.splitlines()[-1]
    assert message.startswith("hf-margctrl: ") and printed.count("hf-margctrl: ") == 1
    assert cause in message and "run the same command" in message
    for flag in re.findall(r"--\w+", message):  # each flag that it suggests is one of this command's
        parse_settings(name, [*COMMANDS[name][1:], flag, "1"])
    assert main([*COMMANDS[name], "--output_dir", "run"]) == 0
    assert name != "train" or "Continuing from" in capsys.readouterr().err


def test_what_was_half_made_adds_no_traceback(monkeypatch):
    class HalfMade:
        def __init__(self):
            press_ctrl_c()

        def __del__(self):
            raise AttributeError("never set")

    monkeypatch.setattr(sys, "unraisablehook", (complaints := []).append)
    assert run_until(HalfMade, COMMANDS["train"], calls=1) == 130
    gc.collect()
    assert not complaints


def test_the_advice_to_need_less_memory_works(capsys):
    assert run_until(lambda: torch.empty(1 << 58), COMMANDS["train"], calls=8) == 1
    advice = ["--overwrite_output_dir", "--per_device_train_batch_size"]
    message = capsys.readouterr().err
    assert all(flag in message for flag in advice)
    assert main([*COMMANDS["train"], "--output_dir", "run", *advice, "8"]) == 0


def test_memory_that_runs_out_while_reading_blames_the_file(capsys, monkeypatch):
    monkeypatch.setattr("hf_margctrl.data.tables.utf8_content", lambda *arguments: bytearray(1 << 58))
    assert main(["train", "--dataset", tiny.write_csv(Path("big.csv"), tiny.reviews())]) == 1
    message = capsys.readouterr().err
    assert "out of memory while reading big.csv" in message and "batch_size" not in message


def test_a_users_own_words_are_not_taken_for_a_stop(capsys):
    assert main(["train", "--loss", "no space left on device"]) == 2
    assert "Unknown" in capsys.readouterr().err


def test_a_folder_that_cannot_be_made_is_bad_input(capsys):
    assert main([*COMMANDS["audit"], "--output_dir", "model/config.json/audit"]) == 2
    assert "model/config.json" in capsys.readouterr().err.splitlines()[-1]


def test_a_terminal_that_lacks_a_classs_letters_still_gets_the_table(monkeypatch):
    monkeypatch.setattr(sys, "stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    rows = [{"label": label, "prediction": label} for label in ("猫", "dog")]
    assert main(["audit", "--predictions", tiny.write_csv(Path("scored.csv"), rows)]) == 0
    assert rb"\u732b" in terminal.buffer.getvalue()
