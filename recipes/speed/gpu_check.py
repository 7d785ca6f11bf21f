"""Try every path that differs on a GPU, and then time ResNet-50 against a well-configured Trainer.

    python recipes/speed/gpu_check.py                  5 minutes on one H100
    python recipes/speed/gpu_check.py --small          on a CPU: no real compiler, and a tiny network is timed
    python recipes/speed/gpu_check.py --only bf16 speed
    python recipes/speed/gpu_check.py --only speed --dataset waterbirds --data_dir DIR --model timm/resnet50.a1_in1k

Nothing is downloaded: images and texts are generated, and weights are random. Further flags are those of `train`, and
replace the data and model that are timed. Each check has a process of its own, since a CUDA error spoils all that
follows it. The exit status is 1 if any failed.
"""

import argparse
import multiprocessing
import os
import pickle
import pkgutil
import sys
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import SkipTest

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmark_speed import print_table  # which also has torch look for GPUs without starting CUDA

PROCESSES = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
# Imported once for all checks. None of these starts CUDA, which a forked process could not then use.
PRELOADED = ["transformers.trainer", "timm", "peft", "matplotlib.figure", "hf_margctrl.api.training"]
ARMS = ["stock_trainer", "ours"]
COMPILED_ARMS = ["ours_in_a_long_run", "steps_alone"]
TIMED = {"batch_size": 128, "steps": 100, "warm_up": 20}
TIMED_WHEN_SMALL = {"batch_size": 16, "steps": 6, "warm_up": 2}


@dataclass
class Outcome:
    status: str  # passed, failed or skipped
    note: str = ""
    value: Any = None
    seconds: float = 0.0


def work(folder: Path, function: str, arguments: tuple) -> None:
    log = os.open(folder / "log.txt", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    for stream in (1, 2):
        os.dup2(log, stream)
    multiprocessing.set_start_method(None, force=True)  # loader processes must start as they do for a user
    try:
        outcome = "passed", "", pkgutil.resolve_name(function)(*arguments)
    except SkipTest as reason:
        outcome = "skipped", str(reason), None
    except Exception as error:
        traceback.print_exc()
        outcome = "failed", f"{type(error).__name__}: {' '.join(str(error).split())[:200]}", None
    (folder / "outcome").write_bytes(pickle.dumps(outcome))


def isolated(folder: Path, patience: float, function: str, *arguments: Any) -> Outcome:
    folder.mkdir()
    started, process = time.monotonic(), PROCESSES.Process(target=work, args=(folder, function, arguments))
    process.start()
    process.join(patience)
    ending = f"stopped after {patience:.0f} s" if process.is_alive() else f"ended with status {process.exitcode}"
    process.kill()
    process.join()
    stored = folder / "outcome"
    outcome = Outcome(*pickle.loads(stored.read_bytes())) if stored.exists() else Outcome("failed", ending)
    outcome.seconds = time.monotonic() - started
    return outcome


def parse() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--small", action="store_true", help="what a CPU can do in minutes")
    parser.add_argument("--only", nargs="+", help="these checks; `speed` is the timing")
    parser.add_argument("--jobs", type=int, default=max((os.cpu_count() or 1) // 2, 1), help="checks at a time")
    parser.add_argument("--patience", type=float, default=300, help="seconds after which a check has failed")
    parser.add_argument("--output_dir", type=Path, help="a new folder for logs and runs (default: a temporary one)")
    options, flags = parser.parse_known_args()
    if options.output_dir and options.output_dir.exists():
        parser.error(f"{options.output_dir} exists. Name a new folder.")
    return options, flags


def main() -> int:
    options, flags = parse()
    root, started = (options.output_dir or Path(tempfile.mkdtemp(prefix="gpu_check_"))).resolve(), time.monotonic()
    root.mkdir(parents=True, exist_ok=True)
    os.environ["HF_MARGCTRL_CACHE"] = str(root / "cache")
    if not flags:
        os.environ.update(HF_HUB_OFFLINE="1", HF_HOME=str(root / "huggingface"))
    if sys.platform == "linux":
        PROCESSES.set_forkserver_preload(PRELOADED)
    statuses: Counter[str] = Counter()

    def run(name: str, function: str, *arguments: Any) -> Outcome:
        outcome = isolated(root / name, options.patience, function, *arguments)
        print(f"{outcome.status:<8}{name:<26}{outcome.seconds:4.0f} s  {outcome.note}".rstrip(), flush=True)
        statuses[outcome.status] += 1
        return outcome

    print(f"Each check's log.txt is under {root}", flush=True)
    inputs = run("inputs", "speed.gpu_cases:make_inputs", root / "inputs", options.small)
    if inputs.status != "passed":
        return 1
    names, timed_flags = inputs.value
    if mistaken := set(options.only or []) - {*names, "speed"}:
        print(f"No check is called {min(mistaken)}. Choose among: {', '.join(names)}, speed.", file=sys.stderr)
        return 2
    with ThreadPoolExecutor(options.jobs) as threads:
        for name in names:
            if name in (options.only or names):
                threads.submit(run, name, "speed.gpu_cases:check", name, root, options.small)

    if "speed" in (options.only or ["speed"]):  # one arm at a time, with the machine to itself
        job = argparse.Namespace(padded_length=128, **TIMED_WHEN_SMALL if options.small else TIMED)
        arms = ARMS if options.small else ARMS + COMPILED_ARMS
        timed = [run(arm, "speed.arms:run_arm", arm, job, flags or timed_flags) for arm in arms]
        if rounds := [entry for outcome in timed for entry in outcome.value or []]:
            print()
            print_table(rounds)
    counts = ", ".join(f"{statuses[status]} {status}" for status in ("passed", "failed", "skipped"))
    print(f"\n{counts}, in {time.monotonic() - started:.0f} s")
    return 1 if statuses["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
