"""ERM's accuracy and loss for each group, at a large and at a small learning rate and weight decay.

Like the other recipes on real data, it takes any dataset or model. On a CPU, reduce it to frozen features, which shows
what it produces but tests no claim about fine-tuning:

    python recipes/margin_control/erm_curves.py --model timm/resnet50.a1_in1k --freeze_backbone
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure
from support.output import finish, legend_below, panels
from support.real_data import parser_for, prepare, run_as_script, setting_title, throwaway_trainer

from hf_margctrl.api.run.preparation import Prepared
from hf_margctrl.cli import parse_settings
from hf_margctrl.methods.choice import choose


def measure(prepared: Prepared, given: dict[str, Any], learning_rate: float, weight_decay: float) -> pd.DataFrame:
    """Nothing is selected, so the test split can be scored along the way."""
    splits = ["train", "test" if "test" in prepared.raw_splits else "validation"]
    changes = {"learning_rate": learning_rate, "weight_decay": weight_decay}
    with throwaway_trainer(prepared, choose("erm"), given | changes) as trainer:
        trainer.eval_dataset = {split: prepared.splits[split] for split in splits}
        trainer.train()
    points = []
    for split in splits:
        curves = trainer.history.curves[f"eval_{split}"]
        for epoch, accuracies, losses in zip(curves["epoch"], curves["accuracy"], curves["loss"], strict=True):
            scores = {"group": curves["groups"], "accuracy": accuracies, "log_loss": losses}
            points.append(pd.DataFrame(changes | {"split": split, "epoch": epoch} | scores))
    return pd.concat(points)


def draw(curves: pd.DataFrame, title: str) -> Figure:
    runs = curves.groupby(["learning_rate", "weight_decay"], sort=False)
    groups = list(curves.group.unique())
    colours = colormaps["tab10" if len(groups) <= 10 else "tab20"]
    figure, grid = panels(2, len(runs), (9.5, 5.8 + 0.06 * len(groups)), sharex="col", sharey="row")
    for ((rate, decay), run), (above, below) in zip(runs, grid.T, strict=True):
        for (split, group), line in run.groupby(["split", "group"], sort=False):
            style = {"color": colours(groups.index(group) % colours.N), "linestyle": "--" if split == "train" else "-"}
            above.plot(line.epoch, 100 * line.accuracy, label=None if split == "train" else group, **style)
            below.plot(line.epoch, line.log_loss, **style)
        above.set_title(f"learning rate {rate:g}, weight decay {decay:g}", fontsize="medium")
        below.set(xlabel="epoch", yscale="log")
    grid[0, 0].set_ylabel("accuracy (%)")
    grid[1, 0].set_ylabel("log-loss")
    figure.suptitle(f"ERM, {title}: train dashed, {curves.split.iloc[-1]} solid")
    legend_below(figure, columns=4)
    return figure


def main(argv: Sequence[str] | None = None) -> None:
    parser = parser_for(__doc__, "waterbirds.yaml", "the data, model and training flags of `hf-margctrl sweep`")
    pair = {"type": float, "nargs": 2, "metavar": ("LEARNING_RATE", "WEIGHT_DECAY")}
    parser.add_argument("--large", default=[1e-4, 1e-1], help="the first run", **pair)
    parser.add_argument("--small", default=[1e-5, 1e-4], help="the second run", **pair)
    flags, others = parser.parse_known_args(argv)
    settings = parse_settings("sweep", ["--config", flags.config, *others])
    prepared, given = prepare(settings)
    curves = pd.concat(
        [measure(prepared, given, *flags.large), measure(prepared, given, *flags.small)], ignore_index=True
    )
    last = curves[curves.epoch == curves.epoch.max()]
    summary = last.pivot_table(["accuracy", "log_loss"], ["learning_rate", "weight_decay", "group"], "split")
    figure = draw(curves, setting_title(prepared.describe()))
    finish(Path(settings.output_dir).expanduser() / "erm_curves", figure, curves, summary)


if __name__ == "__main__":
    run_as_script(main)
