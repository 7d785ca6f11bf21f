"""When does margin control help? ERM, SD and sigma-damp with their presets, changing one thing at a time.

    python recipes/margin_control/when.py --data_root DATA --output_dir runs/when

On the paper's generated task, where one feature decides every label, it varies the share of leftover rows, that of
flipped training labels, and the normal noise on that feature. On Waterbirds, reduced as in `tables.py`, it also varies
how much is trained, and whether the head is fitted first. Classes are balanced, and label-balanced validation accuracy
picks the step and the threshold. It writes when.png. Other flags go to the sweeps on Waterbirds.
"""

import argparse
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from support.reduced import FLAGS, by_seed, gain_over_seeds, mean_and_spread, swept, waterbirds

COMMON = ["--loss", "erm", "sd", "sigma-damp", "--select", "label-balanced", "--balance", "class", "--trials", 1]
N_ROWS, WIDTH, SHORTCUT_SCALE = 1000, 300, 10

Case = tuple[str, pd.DataFrame, list[str]]
Scores = Mapping[str, np.ndarray]


def with_flipped_labels(rows: pd.DataFrame, share: float) -> pd.DataFrame:
    is_flipped = (np.random.default_rng(0).random(len(rows)) < share) & (rows["split"] == "train")
    first, second = rows["label"].unique()
    return rows.assign(label=rows["label"].where(~is_flipped, rows["label"].map({first: second, second: first})))


def generated(leftover: float = 0.1, blur: float = 0.0) -> pd.DataFrame:
    """The validation rows are as biased as the training rows."""
    generator, splits = np.random.default_rng(0), np.repeat(["train", "validation", "test"], N_ROWS)
    labels = generator.choice([-1, 1], len(splits))
    shortcut = np.where(generator.random(len(splits)) < np.where(splits == "test", 0.5, leftover), -labels, labels)
    noise = generator.normal(size=(len(splits), WIDTH - 1))
    inputs = np.column_stack([SHORTCUT_SCALE * shortcut, labels + blur * noise[:, 0], noise[:, 1:]])
    return pd.DataFrame({"inputs": inputs.round(3).tolist(), "label": labels, "z": shortcut, "split": splits})


def generated_cases() -> Iterator[Case]:
    cases = {f"{share:.0%} leftover rows": generated(share) for share in (0.1, 0.01, 0.3)}
    cases |= {f"{share:.0%} flipped labels": with_flipped_labels(generated(), share) for share in (0.02, 0.1)}
    cases |= {f"core feature blurred by {blur}": generated(blur=blur) for blur in (0.3, 0.6)}
    return ((name, rows, ["--model", "linear", "--group_columns", "z"]) for name, rows in cases.items())


def with_more_leftover_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """By leaving out four in five of the other training rows."""
    is_usual = (rows["place"] + "bird" == rows["label"]) & (rows["split"] == "train")
    return rows[~is_usual | (np.random.default_rng(0).random(len(rows)) < 0.2)]


def bird_cases(root: Path, others: Sequence[str]) -> Iterator[Case]:
    rows, flags = waterbirds(root), [*FLAGS["waterbirds"].split(), *others]
    yield "top block, fitted head", rows, flags
    yield "random head", rows, [*flags, "--fit_head", "false"]
    yield "frozen", rows, " ".join(flags).replace("--train_layers 1", "--freeze_backbone").split()
    yield "top two blocks", rows, [*flags, "--train_layers", "2"]
    yield "20% leftover rows", with_more_leftover_rows(rows), flags
    yield "10% flipped labels", with_flipped_labels(rows, 0.1), flags


def plot(tasks: Mapping[str, Mapping[str, Scores]]) -> Figure:
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    for axes, (task, cases) in zip(figure.subplots(1, len(tasks), squeeze=False)[0], tasks.items(), strict=True):
        for place, method in enumerate(next(iter(cases.values()))):
            scores = np.array([by_method[method] for by_method in cases.values()])
            heights = np.arange(len(cases)) + 0.22 * (place - 1)
            axes.errorbar(scores.mean(axis=1), heights, xerr=scores.std(axis=1, ddof=1), fmt="osD"[place], label=method)
        axes.set(title=task, xlabel="worst-group test accuracy (%)", yticks=range(len(cases)), yticklabels=list(cases))
        axes.invert_yaxis()
        axes.grid(alpha=0.25, axis="x")
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--data_root", type=Path, default=Path("data"))
    parser.add_argument("--output_dir", type=Path, default=Path("runs/when"))
    parser.add_argument("--tasks", nargs="+", choices=["generated", "Waterbirds"], default=["generated", "Waterbirds"])
    options, others = parser.parse_known_args(arguments)
    tasks: dict[str, dict[str, Any]] = {task: {} for task in options.tasks}
    for task, cases in tasks.items():
        for name, rows, flags in generated_cases() if task == "generated" else bird_cases(options.data_root, others):
            winners = swept(options.output_dir / f"{task} {name}", rows, [*COMMON, *flags])
            cases[name] = {method: by_seed(by_rule["label-balanced"]) for method, by_rule in winners.items()}
    plot(tasks).savefig(options.output_dir / "when.png", dpi=90)
    print("|task|case|ERM|SD's gain|sigma-damp's gain|\n|-|-|-:|-:|-:|")
    for task, cases in tasks.items():
        for name, (erm, *losses) in ((name, list(scores.values())) for name, scores in cases.items()):
            print(f"|{task}|{name}|{mean_and_spread(erm)}|{'|'.join(gain_over_seeds(loss, erm) for loss in losses)}|")


if __name__ == "__main__":
    main()
