"""Runs are never lost: not to a second run in the same folder, nor to a disk that fills while they are replaced."""

import errno
import os
import resource
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Barrier

import pytest

import hf_margctrl as mc
from hf_margctrl.cli import main
from hf_margctrl.errors import FolderInUse
from hf_margctrl.models.vector import VectorClassifier
from hf_margctrl.results.claims import claimed
from tests import tiny

SMALL = ["--dataset_config", "n=40,d=4"]
COMMANDS = {
    "train": ["train", *SMALL, "--max_steps", "2"],
    "repair": ["repair", *SMALL, "--model", "model", "--max_steps", "2"],
    "audit": ["audit", *SMALL, "--model", "model"],
    "sweep": ["sweep", *SMALL, "--max_steps", "2", "--loss", "sd", "--trials", "1", "--seeds", "0", "--fast_path", "0"],
}
INTO_RUN = ["--output_dir", "run", "--overwrite_output_dir"]
OTHER_DATA = ["--dataset_config", "n=60,d=4"]
KILLED_WHILE_SWAPPING = """
import os, pathlib, signal
from hf_margctrl.results.claims import claimed
from hf_margctrl.results.replacing import replacing_run

folder, move = pathlib.Path("run"), pathlib.Path.replace
die = lambda: os.kill(os.getpid(), signal.SIGKILL)
pathlib.Path.replace = lambda path, to: die() if to == folder / "results.json" else move(path, to)
with claimed(folder), replacing_run(folder) as draft:
    for name in ("config.json", "adapter_config.json", "results.json"):
        (draft / name).write_text("{}")
"""


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.vector_model().save_pretrained("model")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """Two runs, by their folders."""
    folders = [tmp_path_factory.mktemp("finished") for _ in range(2)]
    for seed, folder in enumerate(folders):
        tiny.train(folder, *SMALL, "--max_steps", 2, "--seed", seed)
    return folders


def run_files(folder="run"):
    """Without what only unfinished work needs."""
    others = ("unfinished_run.json", "study.json", "journal.log", ".journal.log.lock")
    return {
        path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file() and path.name not in others
    }


@contextmanager
def meanwhile(act):
    """Call `act` once, in the midst of a command's work, and yield a list that receives what it returned."""
    forward, outcomes = VectorClassifier.forward, []

    def interrupted(self, inputs, labels=None):
        if not outcomes:
            outcomes.append(None)
            outcomes[0] = act()
        return forward(self, inputs, labels)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(VectorClassifier, "forward", interrupted)
        yield outcomes


@contextmanager
def files_limited_to(n_bytes):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (n_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("first", COMMANDS)
def test_while_a_run_works_every_other_writer_is_refused(first, finished, capsys, monkeypatch):
    monkeypatch.setattr("hf_margctrl.results.claims.LONGEST_PAUSE_SECONDS", 0)
    rivals = [[*COMMANDS[name], *INTO_RUN] for name in COMMANDS if not name == first == "sweep"]
    rivals.append(["compare", *map(str, finished), "--output_dir", "run"])

    def try_all():
        with pytest.raises(FolderInUse, match="Another run is writing to run"):
            mc.load_result(finished[0]).save("run", overwrite=True)
        return [main(rival) for rival in rivals]

    with meanwhile(try_all) as statuses:
        assert main([*COMMANDS[first], *INTO_RUN]) == 0
    assert statuses == [[2] * len(rivals)]
    assert capsys.readouterr().err.count("Another run is writing to run") == len(rivals)
    assert mc.load_result("run").record.kind == first.replace("repair", "train")
    assert not [name for name in run_files() if name.startswith(".")]


def test_a_sweep_of_other_data_cannot_take_over_one_that_is_working(capsys, monkeypatch):
    from hf_margctrl.cli.sweep.runner import Runner

    statuses, train = [], Runner.train

    def train_after_a_rival(*arguments):
        statuses.append(main([*COMMANDS["sweep"], *OTHER_DATA, *INTO_RUN]))
        return train(*arguments)

    monkeypatch.setattr(Runner, "train", train_after_a_rival)
    assert main([*COMMANDS["sweep"], *INTO_RUN]) == 0
    assert statuses == [2] and "other data or settings is writing to run" in capsys.readouterr().err


def test_of_many_that_arrive_together_exactly_one_gets_the_folder():
    start, all_tried = Barrier(4), Barrier(4)

    def arrive(_):
        start.wait()
        try:
            with claimed(Path("runs/new")):
                all_tried.wait()
                return True
        except FolderInUse:
            all_tried.wait()
            return False

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(arrive, range(4))) == [False, False, False, True]


def test_the_same_command_twice_without_a_folder_gets_two(monkeypatch):
    from hf_margctrl.api import training

    fit = training.fit

    def fit_after_a_rival(*arguments):
        monkeypatch.setattr(training, "fit", fit)
        assert main(COMMANDS["train"]) == 0
        return fit(*arguments)

    monkeypatch.setattr(training, "fit", fit_after_a_rival)
    assert main(COMMANDS["train"]) == 0
    assert sorted(path.parent.name for path in Path("runs").glob("*/results.json")) == ["linear-erm", "linear-erm-2"]


def test_bad_input_leaves_no_folder():
    assert main(["train", "--dataset", "missing.csv", "--output_dir", "runs/new"]) == 2
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("name", "failing"),
    [
        ("train", "predictions.parquet"),
        ("train", "results.json"),
        ("repair", "report.html"),
        ("audit", "report.html"),
        ("sweep", "table.tex"),
    ],
)
def test_a_disk_that_fills_at_any_file_leaves_the_old_run(name, failing, capsys, monkeypatch):
    assert main([*COMMANDS[name], *INTO_RUN]) == 0
    before, replace = run_files(), Path.replace

    def fill_up(path, target):
        if Path(target).name == failing:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", fill_up)
        assert main([*COMMANDS[name], *OTHER_DATA, *INTO_RUN]) == 1
    message = capsys.readouterr().err.splitlines()[-1]
    assert run_files() == before
    assert "the disk is full" in message and "The earlier run in run is still whole" in message


def test_weights_over_a_limit_on_file_size_leave_the_old_run(finished, capsys):
    mc.load_result(finished[0]).save("run")
    before = run_files()
    large = tiny.text_model()
    large.resize_token_embeddings(20_000, mean_resizing=False)
    large.save_pretrained("large")
    tiny.tokenizer().save_pretrained("large")
    flags = ["--model", "large", "--dataset", tiny.write_csv(Path("reviews.csv"), tiny.reviews(30)), "--max_steps", "1"]
    with files_limited_to(500_000):
        assert main(["train", *flags, "--freeze_backbone", "--discover", "false", *INTO_RUN]) == 1
    message = capsys.readouterr().err.splitlines()[-1]
    assert "limit on file size" in message and "still whole" in message
    assert run_files() == before and mc.load_model("run").config.input_size == 4


def test_save_over_a_limit_on_file_size_leaves_the_old_run_and_can_be_repeated(finished):
    mc.load_result(finished[0]).save("run")
    before, result = run_files(), mc.load_result(finished[1])
    with files_limited_to(2000), pytest.raises(OSError, match=r"limit on file size.*still whole"):
        result.save("run", overwrite=True)
    assert run_files() == before
    result.save("run", overwrite=True)
    assert (
        run_files()["model.safetensors"] == run_files(finished[1])["model.safetensors"] != before["model.safetensors"]
    )


def test_a_failure_or_a_kill_while_files_change_places_is_taken_back(finished, monkeypatch):
    mc.load_result(finished[0]).save("run")
    before, replace = run_files(), Path.replace

    def interrupt(path, target):
        if target == Path("run/report.html"):
            raise KeyboardInterrupt
        return replace(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", interrupt)
        mc.load_result(finished[1]).save("run", overwrite=True)
    assert run_files() == before

    assert subprocess.run([sys.executable, "-c", KILLED_WHILE_SWAPPING]).returncode == -signal.SIGKILL
    assert "results.json" not in run_files()
    assert main([*COMMANDS["train"], "--output_dir", "run"]) == 2  # for the finished run, not for the dead claim
    assert run_files() == before


def test_weights_get_the_permissions_of_the_other_files():
    before = os.umask(0o027)
    try:
        assert main([*COMMANDS["train"], *INTO_RUN, "--save_strategy", "steps"]) == 0
        mc.load_result("run").save("copy")
    finally:
        os.umask(before)
    paths = [path for folder in ("run", "copy") for path in Path(folder).rglob("*") if path.is_file()]
    assert Path("run/model.safetensors") in paths and {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o640}


def test_a_report_of_the_users_own_is_set_aside(finished):
    Path("run").mkdir()
    Path("run/report.html").write_text("my own")
    mc.load_result(finished[0]).save("run")
    assert Path("run/report-1.html").read_text() == "my own"
