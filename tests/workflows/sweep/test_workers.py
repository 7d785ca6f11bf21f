import time
from types import SimpleNamespace

import optuna
import pytest

from hf_margctrl.cli import main
from hf_margctrl.cli.sweep import study as study_module
from hf_margctrl.cli.sweep.study import SharedStudy, open_storage
from hf_margctrl.errors import InputError
from hf_margctrl.trainers.base import GroupTrainer
from tests.processes import started

FLAGS = "--loss erm --trials 4 --seeds 0 1 --fast_path false"
RUNS = [SimpleNamespace(key=key) for key in "abc"]
# A worker that stops in the middle of its second run, and waits to be killed.
PAUSING_WORKER = """
import itertools, pathlib, signal, sys
from hf_margctrl.cli import main
from hf_margctrl.trainers.base import GroupTrainer

calls = itertools.count()

def pause(self, resuming):
    if next(calls) == 1:
        pathlib.Path("paused").touch()
        signal.pause()

GroupTrainer.before_training = pause
sys.exit(main(sys.argv[1:]))
"""


def stored_keys(storage):
    (name,) = optuna.get_all_study_names(storage)
    return [trial.user_attrs["key"] for trial in optuna.load_study(study_name=name, storage=storage).trials]


def scores(results):
    means = [winner["mean"] for winner in results["methods"][0]["winners"].values()]
    return [trial["validation"] for trial in results["trials"]], means


def test_a_second_worker_shares_the_study_and_takes_over_from_a_killed_one(sweep, small_task, tmp_path, monkeypatch):
    folder = tmp_path / "sweep"
    command = ["-c", PAUSING_WORKER, "sweep", *small_task, *FLAGS.split(), "--output_dir", str(folder)]
    # As under `accelerate launch`, where each process must become a worker of its own.
    launched = {"WORLD_SIZE": "2", "RANK": "1", "LOCAL_RANK": "1", "CUDA_VISIBLE_DEVICES": ""}
    finished_at_the_kill = []
    with started(*command, cwd=tmp_path, **launched) as worker:
        while not (tmp_path / "paused").exists():
            assert worker.is_alive()
            time.sleep(0.01)

        def kill_the_awaited_worker(seconds):
            finished_at_the_kill.append(len(stored_keys(open_storage(None, folder))))
            worker.kill()
            worker.join()
            with (folder / "journal.log").open("a") as journal:
                journal.write('{"op_code":4,"worker')  # the kill came in the middle of a write

        clock = SimpleNamespace(monotonic=time.monotonic, sleep=kill_the_awaited_worker)
        monkeypatch.setattr("hf_margctrl.cli.sweep.command.time", clock)
        shared = sweep(FLAGS)

    keys = stored_keys(open_storage(None, folder))
    assert finished_at_the_kill == [3]
    assert len(keys) == len(set(keys))
    assert scores(shared) == scores(sweep(FLAGS, "alone"))


def test_an_interrupted_run_continues_from_its_checkpoint(sweep, small_task, tmp_path, monkeypatch):
    flags = "--loss group-dro --trials 1 --seeds 0 --prune --save_steps 4"
    unbroken, steps, step = sweep(flags, "unbroken"), [], GroupTrainer.training_step

    def interrupted_once(self, *arguments):
        steps.append(self.state.global_step)
        if len(steps) == 10:
            raise KeyboardInterrupt
        return step(self, *arguments)

    monkeypatch.setattr(GroupTrainer, "training_step", interrupted_once)
    assert main(["sweep", *small_task, *flags.split(), "--output_dir", str(tmp_path / "sweep")]) == 130
    assert scores(sweep(flags)) == scores(unbroken)
    assert steps[10:] == [8, 9, 10, 11]
    assert not list(tmp_path.glob("sweep/work/*/*/checkpoint-*"))


def test_a_database_shares_runs_between_folders_and_a_larger_budget_reuses_them(sweep, tmp_path):
    url = f"sqlite:///{tmp_path}/study.db"
    first = sweep(f"--loss sd --trials 2 --seeds 0 --storage {url}", "here")
    second = sweep(f"--loss sd --trials 3 --seeds 0 --storage {url}", "elsewhere")

    assert second["trials"][:2] == first["trials"]
    assert len(stored_keys(url)) == 3
    assert url not in (tmp_path / "here/results.json").read_text()


def test_a_claim_on_another_machine_lapses_when_its_heartbeat_stops(tmp_path, monkeypatch):
    remote, local = (SharedStudy(open_storage(None, tmp_path), "same", ["label-balanced"]) for _ in range(2))
    with remote.claim(RUNS, lambda free: free[:2]):
        monkeypatch.setattr(study_module, "_host", lambda: "another")
        with local.claim(RUNS, list) as share:
            assert share == RUNS[2:]
        monkeypatch.setattr(study_module, "SILENT_SECONDS_UNTIL_DEAD", -1)
        with local.claim(RUNS, list) as share:
            assert share == RUNS


def test_of_two_workers_that_pick_the_same_run_one_yields(tmp_path):
    quick, slow = (SharedStudy(open_storage(None, tmp_path), "same", ["label-balanced"]) for _ in range(2))
    rival, rivals_share = quick.claim(RUNS, lambda free: free[:1]), []

    def pick_while_the_other_claims(free):
        rivals_share[:] = rivals_share or rival.__enter__()
        return free[:1]

    with slow.claim(RUNS, pick_while_the_other_claims) as share:
        assert (rivals_share, share) == (RUNS[:1], RUNS[1:2])
    rival.__exit__(None, None, None)


def test_unusable_storage_is_explained(tmp_path):
    with pytest.raises(InputError, match="Give a URL such as"):
        open_storage("study.db", tmp_path)
    (tmp_path / "journal.log").write_text("not\na journal\n")
    with pytest.raises(InputError, match="is damaged"):
        open_storage(None, tmp_path)
