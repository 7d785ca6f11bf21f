"""The linear task with a network of one hidden layer: ERM at two learning rates, and the four margin losses.

It has 200 ReLU units, d = 100 and n = 3000, and is reduced to 1,000 epochs from the recalled 40,000 (`--steps`).
"""

from collections.abc import Sequence

import pandas as pd
from support.group_curves import draw_curves, final_scores
from support.linear_task import MARGIN_LOSSES, LinearTask, parser_for, train_full_batch
from support.output import finish

from hf_margctrl.methods import METHODS

# Whether ERM ends below chance depends on its learning rate.
RUNS = [("erm", 0.001), ("erm", 0.01), *((loss, 0.01) for loss in MARGIN_LOSSES)]


def main(argv: Sequence[str] | None = None) -> None:
    flags = parser_for(__doc__, steps=1000).parse_args(argv)
    runs = []
    for loss, rate in RUNS:
        _, curves = train_full_batch(LinearTask(n=3000, d=100), loss, flags.steps, learning_rate=rate, hidden_size=200)
        runs.append(curves.assign(run=f"{METHODS[loss].title}, lr {rate}"))
    curves = pd.concat(runs, ignore_index=True)
    figure = draw_curves(curves, "200 hidden units, d = 100, n = 3000, Adam")
    finish(flags.output_dir / "two_layer", figure, curves, final_scores(curves))


if __name__ == "__main__":
    main()
