"""How much of the gap between ERM and an oracle that has the true groups does `auto` close?

    python recipes/suite/suite.py --data_root DATA --output_dir runs/suite

DATA holds waterbirds, pacs, civilcomments, amazon_reviews and goemotions. Work with `--rows research`, which is the
default, and score `--rows final` once. `--controls` runs the tasks that have nothing to fix.

The research rows are 40% of each task's test rows. The oracle is the best of three: logit adjustment for the true
groups and ERM with a planted cue randomised, both fitted on the same rows as `auto`, and GroupDRO. In the controls
there is no shortcut, or a kind of cue that `auto` may remove is the real evidence.

The birds are Waterbirds' 4,795 training rows, or a sample of them. `styles` has 745 PACS images, with one style for
each of 4 classes. `religion` has 3,000 CivilComments, `products` 3,000 Amazon reviews of media or of goods, and `tags`
3,200 GoEmotions rows, with a planted tag for each of 8 classes.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import pandas as pd
from runs import METHODS, ORACLES, stored_or_run
from tasks import CONTROLS, EXTRAS, TASKS, make_task

OURS = {"auto": "`auto`", "named": "named", "marked": "40 marked"}


def records_of(options: argparse.Namespace) -> pd.DataFrame:
    records, variant = [], f"_top{options.train_layers}" if options.train_layers else ""
    variant += "_fast" * (options.speed == "fast")
    for seed in options.seeds or range(20 if options.controls else 3):
        for name in options.tasks or (CONTROLS if options.controls else TASKS):
            task = make_task(name, options.data_root, seed)
            task = replace(task, flags=task.flags | {"speed": options.speed})
            if options.train_layers:
                task = replace(
                    task, flags=task.flags | {"freeze_backbone": False, "train_layers": options.train_layers}
                )
            for method in ["auto"] if options.controls else options.methods:
                if method != "randomised" or task.randomised is not None:
                    path = options.output_dir / f"{options.rows}_{name}{variant}_{method}_{seed}.json"
                    record = stored_or_run(path, task, method, seed, options.rows, not options.controls)
                    records.append({"task": name, "method": method, "seed": seed} | record)
    return pd.DataFrame(records)


def suite_table(records: pd.DataFrame) -> list[list[str]]:
    """Shares are of the means over seeds, counted from 0 to 1. ERM is that of `auto`, on the same budget."""
    records["score"] = 100 * records["worst"]
    scores = records.groupby(["task", "method"], sort=False)["score"]
    means, spreads = scores.mean().unstack(), scores.std().unstack().fillna(0)
    erm = 100 * records[records["method"] == "auto"].groupby("task")["erm_worst"].mean()
    oracle, ours = means.filter(ORACLES).max(axis=1), means.filter(OURS)
    shares = ours.sub(erm, axis=0).div(oracle - erm, axis=0).clip(0, 1)
    lines = [["task", "ERM", *(OURS[method] for method in ours), "oracle"]]
    for task in records["task"].unique():
        cells = (f"{ours.at[task, m]:.1f} ± {spreads.at[task, m]:.1f} ({shares.at[task, m]:.0%})" for m in ours)
        lines.append([task, f"{erm[task]:.1f}", *cells, f"{oracle[task]:.1f}"])
    return [*lines, ["share of the gap", "", *(f"**{share:.0%}**" for share in shares.mean()), ""]]


def auto_table(records: pd.DataFrame) -> list[list[str]]:
    lines = [["task", "ERM", "`auto`", "minutes"]]
    for task, runs in records[records["method"] == "auto"].groupby("task", sort=False):
        percents = 100 * runs[["erm_worst", "worst"]]
        scores = map("{:.1f} ± {:.1f}".format, percents.mean(), percents.std().fillna(0))
        lines.append([task, *scores, f"{runs['seconds'].max() / 60:.0f}"])
    return lines


def controls_table(records: pd.DataFrame) -> list[list[str]]:
    lines = [["control", 'says "better"', "changes the model", "mean loss in accuracy"]]
    for task, runs in records.groupby("task", sort=False):
        counts = (f"{own.sum()} of {len(runs)}" for own in (runs["outcome"] == "better", runs["outcome"] != "erm"))
        lines.append([task, *counts, f"{100 * (runs['erm_accuracy'] - runs['accuracy']).mean():.2f}"])
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data_root", type=Path, default=Path("data"))
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--rows", choices=["research", "final"], default="research")
    parser.add_argument("--controls", action="store_true")
    parser.add_argument("--tasks", nargs="+", choices=[*TASKS, *EXTRAS, *CONTROLS])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--train_layers", type=int, help="fine-tune so many top blocks, not the head alone")
    parser.add_argument("--speed", choices=["exact", "fast"], default="exact")
    parser.add_argument("--seeds", type=int, nargs="+", help="default: 3 seeds, and 20 for the controls")
    options = parser.parse_args()
    options.output_dir.mkdir(parents=True, exist_ok=True)
    records = records_of(options)
    has_oracle = set(ORACLES) & set(options.methods)
    if options.controls or "auto" in options.methods:
        header, *lines = (controls_table if options.controls else suite_table if has_oracle else auto_table)(records)
        print(*(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *lines]), sep="\n")


if __name__ == "__main__":
    main()
