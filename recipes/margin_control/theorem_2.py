"""Theorem 2: for d < n, the solution that gives every row the same margin uses the stable feature alone.

For d > n there are many such solutions, and the shortest one uses the shortcut again.
"""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from support.linear_task import LinearTask, max_margin_weights, parser_for, uniform_margin_weights
from support.output import finish, legend_below, panels

SOLVERS = {"max-margin": max_margin_weights, "uniform-margin": uniform_margin_weights}
# Past d = n many solutions have uniform margins, and the theorem says nothing about the shortest.
DIMENSIONS_PER_ROW = (0.1, 0.3, 0.5, 0.8, 0.95, 1.05, 1.2, 1.5)
SHOWN = {
    "shortcut_weight": "shortcut weight, $B w_z$",
    "stable_weight": "stable weight, $w_y$",
    "leftover_accuracy": "leftover accuracy",
}


def measure(n: int) -> pd.DataFrame:
    results = []
    for ratio in DIMENSIONS_PER_ROW:
        task = LinearTask(n=n, d=max(round(ratio * n), 2), rho=0.98)
        stable_alone = np.arange(task.d) == 1
        for solution, solver in SOLVERS.items():
            weights = solver(task.signed_rows())
            distance = {"distance_from_stable": np.abs(weights - stable_alone).max()}
            results.append({"solution": solution, "d/n": ratio} | asdict(task) | task.describe(weights) | distance)
    return pd.DataFrame(results)


def draw(results: pd.DataFrame) -> Figure:
    figure, grid = panels(1, 3, (10, 3.4))
    for axes, (column, title) in zip(grid.flat, SHOWN.items(), strict=True):
        for solution, line in results.groupby("solution"):
            axes.plot(line["d/n"], line[column], "o-", label=solution, markersize=4)
        axes.axvline(1, color="0.5", linewidth=0.8)
        axes.set(xlabel="d/n", ylabel=title)
    figure.suptitle(f"Exact solutions at B = 10, rho = 0.98, n = {results.n.iloc[0]}")
    legend_below(figure, columns=2)
    return figure


def main(argv: Sequence[str] | None = None) -> None:
    flags = parser_for(__doc__, n=1000).parse_args(argv)
    results = measure(flags.n)
    summary = results.set_index(["solution", "d/n"]).sort_index()[[*SHOWN, "distance_from_stable"]]
    finish(flags.output_dir / "theorem_2", draw(results), results, summary)


if __name__ == "__main__":
    main()
