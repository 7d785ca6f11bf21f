"""Time hf-margctrl against the usual alternatives, on the model and data that the flags of `train` name.

    python recipes/benchmark_speed.py training --dataset hatexplain --data_dir DIR --batch_size 32
    python recipes/benchmark_speed.py losses   --dataset hatexplain --data_dir DIR
    python recipes/benchmark_speed.py features --dataset waterbirds --data_dir DIR --model facebook/dinov2-small

training  (A) a plain float32 loop, (B) a well-configured stock Trainer, and (C) hf-margctrl with its defaults
losses    a step of the stock Trainer, of ERMTrainer and of each margin loss, on the same batch, a step each in turn
features  a plain float32 backbone pass, and the pass of --freeze_backbone

Each arm runs in a process of its own, in turns, and the median round is reported. Start-up leaves out the imports,
which all arms share.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor

# Looking for a GPU in the usual way would stop forked processes from using it.
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")

ARMS = {
    "training": ["plain_loop", "stock_trainer", "ours"],
    "features": ["plain_pass", "our_pass"],
    "losses": ["losses"],
}


def measure(arm: str, options: argparse.Namespace, flags: list[str]) -> list[dict]:
    from speed.arms import run_arm

    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    with ProcessPoolExecutor(1, mp_context=context) as process:
        return process.submit(run_arm, arm, options, flags).result()


def print_table(rounds: list[dict]) -> None:
    by_arm: dict[str, list[dict]] = {}
    for entry in rounds:
        by_arm.setdefault(entry["arm"], []).append(entry)
    speeds = {
        arm: statistics.median(entry["examples_per_second"] for entry in entries) for arm, entries in by_arm.items()
    }
    first = next(iter(speeds))
    print(rounds[0]["hardware"], end="\n\n")
    print(f"| arm | examples/s | range | against {first} | start-up (s) | peak RAM (GB) | peak GPU (GB) |")
    print("| --- " * 7 + "|")
    for arm, entries in by_arm.items():
        each = [entry["examples_per_second"] for entry in entries]
        start_ups = ", ".join(f"{entry['start_up_seconds']:.0f}" for entry in entries if "start_up_seconds" in entry)
        ram, gpu = (max(entry[key] for entry in entries) for key in ("peak_ram_gb", "peak_gpu_gb"))
        print(
            f"| {arm} | {speeds[arm]:,.1f} | {min(each):,.1f} to {max(each):,.1f} | {speeds[arm] / speeds[first]:.3f} "
            f"| {start_ups or '-'} | {ram:.1f} | {gpu:.1f} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("benchmark", choices=ARMS)
    parser.add_argument("--batch_size", type=int, default=32)
    parser.add_argument("--steps", type=int, default=30, help="timed steps in a round")
    parser.add_argument("--warm_up", type=int, default=3, help="steps before them, which count as start-up")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--padded_length", type=int, default=128, help="arm A pads text to this, and all arms cut at it"
    )
    parser.add_argument("--long_run", action="store_true", help="add arm C as it is in a run of 1,000,000 examples")
    options, flags = parser.parse_known_args()
    arms = ARMS[options.benchmark] + ["ours_in_a_long_run"] * options.long_run
    rounds = []
    # The cache starts empty, so the first round's start-up includes filling it.
    with tempfile.TemporaryDirectory() as os.environ["HF_MARGCTRL_CACHE"]:
        for _ in range(1 if options.benchmark == "losses" else options.rounds):
            for arm in arms:
                rounds += measure(arm, options, flags)
    print_table(rounds)


if __name__ == "__main__":
    main()
