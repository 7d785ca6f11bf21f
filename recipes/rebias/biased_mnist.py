"""Methods against rho on Biased MNIST, by unbiased accuracy after the last epoch.

    python recipes/rebias/biased_mnist.py --output_dir runs/reduced
    python recipes/rebias/biased_mnist.py --model convnet --methods erm rebias --rho 0.999 0.997 0.995 0.99 \
        --output_dir runs/full

A method may carry hyperparameters, as in rebias,hsic_weight=3. Other flags, such as --data_dir, go on to
`hf-margctrl train`. Finished runs are not repeated.

The default is reduced to `convnet-small` at 14 pixels, for 4 epochs at rho = 0.98. Accuracy is then still rising
steeply, so seeds matter. The second command is the published size, and needs a GPU.
"""

import argparse
from collections.abc import Sequence
from statistics import mean
from typing import Any

from runs import TWO_MODEL_METHODS, finished_run, method_flags, parser_for, write_table

from hf_margctrl.results.wording import percent

MARGIN_LOSSES = ("sd", "sigma-damp", "sigma-stitch", "marg-log")


def mnist_parser(description: str | None) -> argparse.ArgumentParser:
    parser = parser_for(description)
    parser.add_argument("--model", default="convnet-small", help="convnet is the published network")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    return parser


def runs_of(method: str, rho: float, options: argparse.Namespace, flags: Sequence[str]) -> list[dict[str, Any]]:
    """One finished run for each seed."""
    own = ["--dataset", "biased-mnist", "--dataset_config", f"rho={rho}", "--model", options.model, "--select", "last"]
    own += method_flags(method)
    return [
        finished_run(options.output_dir / f"{options.model}_{method}_{rho}_{seed}", [*own, "--seed", seed, *flags])
        for seed in options.seeds
    ]


def unbiased_accuracy(runs: Sequence[dict[str, Any]], split: str = "test") -> float:
    """The mean over the 100 digit-colour cells, and over seeds."""
    return mean(run["splits"][split]["group_balanced_accuracy"] for run in runs)


def main() -> None:
    parser = mnist_parser(__doc__)
    parser.add_argument("--methods", nargs="+", default=[*TWO_MODEL_METHODS, *MARGIN_LOSSES])
    parser.add_argument("--rho", type=float, nargs="+", default=[0.98])
    options, flags = parser.parse_known_args()
    runs = {(method, rho): runs_of(method, rho, options, flags) for rho in options.rho for method in options.methods}
    columns = [(split, rho) for split in ("test", "validation", "test_biased") for rho in options.rho]
    write_table(
        options.output_dir / "table.md",
        ["method", *(f"{split}, rho = {rho}" for split, rho in columns)],
        (
            [method, *(percent(unbiased_accuracy(runs[method, rho], split)) for split, rho in columns)]
            for method in options.methods
        ),
    )


if __name__ == "__main__":
    main()
