"""Whether weight decay rescues ERM on the linear task (d = 800, AdamW).

It tries decays from 0 to 10, and is reduced to 3,000 epochs from the recalled 100,000 (`--steps`).
"""

from collections.abc import Sequence

import pandas as pd
from matplotlib.figure import Figure
from support.linear_task import LinearTask, parser_for, train_full_batch
from support.output import finish, legend_below, panels

DECAYS = (0.0, 1e-8, 1e-4, 1e-2, 1e-1, 1.0, 10.0)


def measure(steps: int, draws: int) -> pd.DataFrame:
    results = []
    for seed in range(draws):
        task = LinearTask(d=800, seed=seed)
        for loss, decay in [*(("erm", decay) for decay in DECAYS), ("sd", 0.0)]:
            weights, _ = train_full_batch(task, loss, steps, weight_decay=decay)
            results.append({"loss": loss, "weight_decay": decay, "seed": seed} | task.describe(weights))
    return pd.DataFrame(results)


def draw(results: pd.DataFrame) -> Figure:
    figure, grid = panels(1, 1, (6.5, 3.8))
    axes = grid[0, 0]
    erm = 100 * results[results.loss == "erm"].groupby("weight_decay").test_accuracy.agg(["min", "mean", "max"])
    decays = [f"{decay:g}" for decay in erm.index]
    axes.plot(decays, erm["mean"], "o-", color="tab:red", label="ERM")
    axes.fill_between(decays, erm["min"], erm["max"], color="tab:red", alpha=0.15, linewidth=0)
    axes.axhline(100 * results[results.loss == "sd"].test_accuracy.mean(), label="SD without weight decay")
    axes.axhline(50, color="0.5", linewidth=0.8)
    axes.set(xlabel="weight decay", ylabel="test accuracy (%)", ylim=(0, 103))
    figure.suptitle("Linear model, d = 800, n = 1000, AdamW")
    legend_below(figure, columns=2)
    return figure


def main(argv: Sequence[str] | None = None) -> None:
    flags = parser_for(__doc__, steps=3000, draws=1).parse_args(argv)
    results = measure(flags.steps, flags.draws)
    summary = results.drop(columns="seed").groupby(["loss", "weight_decay"]).mean()
    finish(flags.output_dir / "weight_decay", draw(results), results, summary)


if __name__ == "__main__":
    main()
