"""python recipes/speed/same_accuracy.py OUTPUT_DIR [flags of `hf-margctrl train`]

Test accuracy with and without the fast path, over three seeds.
"""

import sys
from pathlib import Path
from statistics import mean, stdev

from hf_margctrl.cli import main
from hf_margctrl.results.stored import RESULTS_FILE, read_results

SCORES = ("accuracy", "label_balanced_accuracy", "worst_group_accuracy")


def scored(folder: Path, flags: list[str]) -> dict:
    if not (folder / RESULTS_FILE).exists() and (status := main(["train", *flags, "--output_dir", str(folder)])):
        sys.exit(status)
    return read_results(folder)["splits"]["test"]


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    lines = [f"| --fast_path | {' | '.join(SCORES)} |"]
    for fast in ("true", "false"):
        flags = [*sys.argv[2:], "--fast_path", fast]
        tests = [scored(Path(sys.argv[1], f"{fast}-{seed}"), [*flags, "--seed", str(seed)]) for seed in range(3)]
        columns = ([100 * (test[score] or 0) for test in tests] for score in SCORES)
        lines.append(f"| {fast} | {' | '.join(f'{mean(own):.1f} ± {stdev(own):.1f}' for own in columns)} |")
    print(*lines, sep="\n")
