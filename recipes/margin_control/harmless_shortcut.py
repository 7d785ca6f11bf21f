"""A weight on the shortcut does no harm while the stable feature outweighs it: ERM as the noise dimensions grow.

It is reduced to 5,000 epochs from the recalled 100,000 (`--steps`).
"""

from collections.abc import Sequence

import pandas as pd
from matplotlib.figure import Figure
from support.linear_task import LinearTask, parser_for, train_full_batch
from support.output import finish, panels

DIMENSIONS = (50, 100, 150, 200, 300)


def measure(steps: int) -> pd.DataFrame:
    tasks = [LinearTask(d=d) for d in DIMENSIONS]
    results = pd.DataFrame({"d": task.d} | task.describe(train_full_batch(task, "erm", steps)[0]) for task in tasks)
    return results.assign(reliance=results.shortcut_weight / results.stable_weight)


def draw(results: pd.DataFrame) -> Figure:
    figure, grid = panels(1, 2, (8.5, 3.4))
    weights, accuracy = grid.flat
    weights.plot(results.d, results.shortcut_weight, "o-", color="tab:red", label="shortcut, $B w_z$")
    weights.plot(results.d, results.stable_weight, "o-", color="tab:blue", label="stable feature, $w_y$")
    weights.set(xlabel="d", ylabel="weight", ylim=(0, None))
    weights.legend(frameon=False)
    accuracy.plot(results.d, 100 * results.leftover_accuracy, "o-", color="k")
    accuracy.axhline(50, color="0.5", linewidth=0.8)
    accuracy.set(xlabel="d", ylabel="leftover accuracy (%)", ylim=(0, 103))
    figure.suptitle("Linear ERM, n = 1000, Adam")
    return figure


def main(argv: Sequence[str] | None = None) -> None:
    flags = parser_for(__doc__, steps=5000).parse_args(argv)
    results = measure(flags.steps)
    finish(flags.output_dir / "harmless_shortcut", draw(results), results, results.set_index("d"))


if __name__ == "__main__":
    main()
