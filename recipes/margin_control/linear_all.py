"""Every recipe of the linear task, at its default settings.

Each also runs alone, prints a table, and writes a figure and a CSV file to runs/margin_control.

A row is x = [B * z, y, noise], with d values. The shortcut z agrees with the label y with probability rho in training,
and 0.1 in test. Rows with z = y are the shortcut group, and the rest the leftover group. A linear model is below chance
on the leftover group exactly when its shortcut weight B * w_z exceeds its stable weight w_y.

Unless a recipe says otherwise, d = 300, n = 1000, B = 10 and rho = 0.9, with one draw of the data, full batches, a
constant learning rate of 0.01, each loss's defaults and the last epoch's weights. These settings are recalled from the
paper, and were not checked against it.
"""

import time
from collections.abc import Sequence

import harmless_shortcut
import linear_curves
import loss_shapes
import theorem_1
import theorem_2
import two_layer
import weight_decay
from support.linear_task import parser_for

RECIPES = [
    (linear_curves, []),
    (linear_curves, ["--optim", "sgd_momentum", "--erm_steps", "5000"]),
    (theorem_1, []),
    (theorem_2, []),
    (weight_decay, []),
    (two_layer, []),
    (loss_shapes, []),
    (harmless_shortcut, []),
]


def main(argv: Sequence[str] | None = None) -> None:
    flags = parser_for(__doc__).parse_args(argv)
    for recipe, own_flags in RECIPES:
        print(" ".join([recipe.__name__, *own_flags]), flush=True)
        started = time.process_time()
        recipe.main([*own_flags, "--output_dir", str(flags.output_dir)])
        print(f"That took {time.process_time() - started:.0f} CPU-seconds; {time.process_time():.0f} so far.\n")


if __name__ == "__main__":
    main()
