"""Each group's accuracy and loss on the linear task, for ERM and the four margin losses.

ERM's failure depends on the optimiser. With `--optim sgd_momentum --erm_steps 5000`, which is reduced from 100,000
epochs, its test accuracy is above chance and still rising.
"""

from collections.abc import Sequence

import pandas as pd
from support.group_curves import draw_curves, final_scores
from support.linear_task import MARGIN_LOSSES, LinearTask, parser_for, train_full_batch
from support.output import finish

from hf_margctrl.methods import METHODS

OPTIMISERS = {"adam": "Adam", "sgd_momentum": "SGD with momentum"}


def main(argv: Sequence[str] | None = None) -> None:
    parser = parser_for(__doc__, steps=5000, erm_steps=100_000)
    parser.add_argument("--optim", choices=OPTIMISERS, default="adam", help="ERM's result depends on it")
    flags = parser.parse_args(argv)
    runs = []
    for loss in ("erm", *MARGIN_LOSSES):
        steps = flags.erm_steps if loss == "erm" else flags.steps
        _, curves = train_full_batch(LinearTask(), loss, steps, optimiser=flags.optim)
        runs.append(curves.assign(run=METHODS[loss].title))
    curves = pd.concat(runs, ignore_index=True)
    figure = draw_curves(curves, f"Linear model, d = 300, n = 1000, {OPTIMISERS[flags.optim]}")
    finish(flags.output_dir / f"linear_curves_{flags.optim}", figure, curves, final_scores(curves))


if __name__ == "__main__":
    main()
