"""Tables 1 and 2 of Puli et al. 2023: ERM, the four margin losses, JTT and CnC, under both selection rules.

    python recipes/margin_control/tables.py --data_root DATA --output_dir runs/tables

Every method gets the same rows and trials, a fitted head and, as in the paper, no balancing. Each is scored at its own
threshold, and at one that is tuned for all alike. The margins are the means over the shortcut groups and over the
leftover groups of the test rows. Other flags go to `hf-margctrl sweep`: `--bf16 --use_cpu` suits a recent processor.

The default is reduced to 2 trials and 3 seeds. Waterbirds trains DINOv2-small's top block with `--speed fast`, and
selects on the official validation split. CivilComments trains MiniLM's top two blocks on 1,500 comments of 64 tokens,
with religion as the attribute. Each group has 250 test rows. `--size full` is the paper's protocol, as `configs/` has
it, and needs a GPU. `--presets` instead compares the losses as `train --tune_threshold --select label-balanced` runs
them, over 5 seeds.
"""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from support.reduced import FLAGS, LOSSES, ROWS, by_seed, gain_over_seeds, mean_and_spread, swept

RULES = ("worst-group", "label-balanced")
TABLES = ["--loss", "erm", *LOSSES, "jtt", "cnc", "--fit_head", "true", "--balance", "none", "--trials", 2]
PRESETS = ["--loss", "erm", *LOSSES, "--select", "label-balanced", "--trials", 1, "--seeds", *range(5)]


def print_tables(winners: Mapping[str, Any]) -> None:
    print("|method|by group, own|tuned|by label, own|tuned|shortcut margin|leftover margin|\n|-|", "-:|" * 6, sep="")
    keys = ("worst_group_accuracy", "tuned_worst_group_accuracy")
    for method, by_rule in winners.items():
        cells = [mean_and_spread(by_seed(by_rule[rule], key)) for rule in RULES for key in keys]
        cells += [f"{by_rule[RULES[0]]['mean'][f'{side}_margin']:.1f}" for side in ("shortcut", "leftover")]
        print(f"|{method}|{'|'.join(cells)}|")


def print_presets(winners: Mapping[str, Any]) -> None:
    scores = {method: by_seed(by_rule["label-balanced"]) for method, by_rule in winners.items()}
    print("|loss|worst group|gain over ERM|\n|-|-:|-:|")
    for method, found in scores.items():
        print(f"|{method}|{mean_and_spread(found)}|{'' if method == 'ERM' else gain_over_seeds(found, scores['ERM'])}|")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--data_root", type=Path, default=Path("data"))
    parser.add_argument("--output_dir", type=Path, default=Path("runs/tables"))
    parser.add_argument("--tasks", nargs="+", choices=[*ROWS, "celeba"], default=list(ROWS))
    parser.add_argument("--size", choices=["reduced", "full"], default="reduced")
    parser.add_argument("--presets", action="store_true")
    options, others = parser.parse_known_args(arguments)
    if options.size == "reduced" and "celeba" in options.tasks:
        parser.error("CelebA has only --size full.")
    if options.size == "full" and options.presets:
        parser.error("The paper's protocol uses no preset. Leave out --presets or --size.")
    for task in options.tasks:
        folder = options.output_dir / f"{task}-{'presets' if options.presets else options.size}"
        if options.size == "full":
            winners = swept(folder, None, ["--config", Path(__file__).parent / f"configs/{task}.yaml", *others])
        else:
            flags = [*FLAGS[task].split(), *(PRESETS if options.presets else TABLES), *others]
            winners = swept(folder, ROWS[task](options.data_root), flags)
        print(f"\n{task}\n")
        (print_presets if options.presets else print_tables)(winners)


if __name__ == "__main__":
    main()
