"""Theorem 1: how far the exact max-margin solution leans on the shortcut, across d/n, B and rho.

The reported weights are at d/n = 0.8 and rho = 0.98. The solution stops leaning on the shortcut when the noise is too
small to memorise the leftover group, the shortcut is quiet, or the leftover group is large. Lines are means over the
draws, and bands their range.
"""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cache

import pandas as pd
from matplotlib.figure import Figure
from support.linear_task import LinearTask, max_margin_weights, parser_for
from support.output import finish, legend_below, panels

# Each study changes one thing of a task inside the theorem's regime: d/n = 0.8, B = 10, rho = 0.98.
STUDIES = {
    "d/n": (0.1, 0.2, 0.3, 0.5, 0.8, 1.2),
    "B": (0.1, 0.3, 1, 3, 10, 30),
    "rho": (0.8, 0.85, 0.9, 0.95, 0.98, 0.99),
}
WEIGHTS = {"shortcut_weight": ("shortcut, $B w_z$", "tab:red"), "stable_weight": ("stable feature, $w_y$", "tab:blue")}


@cache
def solve(task: LinearTask) -> dict[str, float]:
    rows = task.signed_rows()
    weights = max_margin_weights(rows)
    return asdict(task) | task.describe(weights) | {"smallest_margin": (rows @ weights).min()}


def measure(n: int, draws: int) -> pd.DataFrame:
    results = []
    for seed in range(draws):
        centre = LinearTask(n=n, d=round(0.8 * n), rho=0.98, seed=seed)
        for varied, values in STUDIES.items():
            for value in values:
                change = {"d/n": {"d": max(round(value * n), 2)}, "B": {"scale": value}, "rho": {"rho": value}}[varied]
                results.append({"varied": varied, "value": value} | solve(replace(centre, **change)))
    return pd.DataFrame(results)


def draw(results: pd.DataFrame) -> Figure:
    figure, grid = panels(2, 3, (10, 5.4), sharex="col", sharey="row")
    for (varied, study), (above, below) in zip(results.groupby("varied", sort=False), grid.T, strict=True):
        draws = study.groupby("value")
        lines = [(above, column, *look) for column, look in WEIGHTS.items()] + [(below, "leftover_accuracy", None, "k")]
        for axes, column, label, colour in lines:
            spread = draws[column].agg(["min", "mean", "max"]) * (100 if axes is below else 1)
            axes.plot(spread["mean"], "o-", color=colour, label=label, markersize=4)
            axes.fill_between(spread.index, spread["min"], spread["max"], color=colour, alpha=0.15, linewidth=0)
        below.axhline(50, color="0.5", linewidth=0.8)
        below.set(xlabel=varied, xscale="log" if varied == "B" else "linear")
    grid[0, 0].set_ylabel("weight")
    grid[1, 0].set_ylabel("leftover accuracy (%)")
    figure.suptitle(f"The max-margin solution around d/n = 0.8, B = 10, rho = 0.98 (n = {results.n.iloc[0]})")
    legend_below(figure, columns=2)
    return figure


def main(argv: Sequence[str] | None = None) -> None:
    flags = parser_for(__doc__, n=1000, draws=3).parse_args(argv)
    results = measure(flags.n, flags.draws)
    summary = results.groupby(["varied", "value"], sort=False)[[*WEIGHTS, "leftover_accuracy", "test_accuracy"]].mean()
    finish(flags.output_dir / "theorem_1", draw(results), results, summary)


if __name__ == "__main__":
    main()
