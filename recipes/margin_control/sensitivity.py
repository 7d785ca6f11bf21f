"""Each method's worst-group accuracy at every learning rate and weight decay, with its own parameters tuned there.

This is the sweep of the paper's Tables 1 and 2, whose finished runs it reuses. Within each pair, validation worst-group
accuracy picks the method's own hyperparameters and the epoch.

The files in configs/ define those sweeps, without augmentation or balancing. Every setting runs on two seeds, and is
judged by its mean validation score. In the sweep's table.md, the columns by worst-group are Table 1, and those by
label-balanced are Table 2. They differ from the paper in these ways:

- Images get the model's own resizing and centre crop, with no 178-pixel crop for CelebA.
- JTT draws the first stage's mistakes more often, rather than adding copies of them.
- CnC steps on one or two contrastive blocks, rather than on 32 or more.
- On a GPU the fast path trains in bf16, unless `--fast_path false` turns it off.
"""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from support.output import finish, panels
from support.real_data import parser_for, run_as_script, setting_title

from hf_margctrl import cli
from hf_margctrl.results.stored import read_results

AXES = ["learning_rate", "weight_decay"]


def tabulate(results: Mapping[str, Any]) -> pd.DataFrame:
    """Each pair's winner on validation, under the sweep's first rule. A pair whose runs all failed has no score."""
    rows = []
    for method in results["methods"]:
        for pair in method["report_by"]:
            winner = pair["winners"][results["rules"][0]] or {"mean": {}, "parameters": None}
            # Data without groups has only classes.
            score = winner["mean"].get("worst_group_accuracy", winner["mean"].get("worst_class_accuracy", np.nan))
            rows.append({"method": method["title"], **pair["values"], "score": score, "chosen": winner["parameters"]})
    return pd.DataFrame(rows)


def draw(table: pd.DataFrame, title: str) -> Figure:
    figure, grid = panels(1, 1, (max(8, 2 + 0.9 * table.shape[1]), 1.6 + 0.42 * len(table)))
    axes = grid[0, 0]
    axes.imshow(table, cmap="Blues", vmin=0, vmax=100, aspect="auto")
    for (row, column), score in np.ndenumerate(table):
        text = "failed" if np.isnan(score) else f"{score:.1f}"
        axes.text(column, row, text, ha="center", va="center", color="w" if score > 58 else "k")
    axes.set_xticks(range(table.shape[1]), [f"lr {rate:g}\nwd {decay:g}" for rate, decay in table.columns])
    axes.set_yticks(range(len(table)), table.index)
    axes.grid(False)
    figure.suptitle(title)
    return figure


def main(argv: Sequence[str] | None = None) -> None:
    flags, others = parser_for(__doc__, "celeba.yaml", "all flags of `hf-margctrl sweep`").parse_known_args(argv)
    sweep_flags = ["--config", flags.config, *others, "--report_by", *AXES]
    if status := cli.main(["sweep", *sweep_flags]):
        sys.exit(status)
    folder = Path(cli.parse_settings("sweep", sweep_flags).output_dir).expanduser()
    results = read_results(folder)
    scores = tabulate(results)
    table = 100 * scores.pivot(index="method", columns=AXES, values="score").loc[scores.method.unique()]
    title = f"Worst-group {results['reported_split']} accuracy (%), {setting_title(results)}"
    finish(folder / "sensitivity", draw(table.sort_index(axis="columns"), title), scores, table)


if __name__ == "__main__":
    run_as_script(main)
