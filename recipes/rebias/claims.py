"""The four claims that the reproduction of ReBias examined, on Biased MNIST.

    python recipes/rebias/claims.py --output_dir runs/reduced --seeds 0 1 2 3 4 5

1. The min-max converges: both losses, HSIC and the gradient norms over training.
2. The biased model helps: ReBias against a second model that is not biased, but has the main one's architecture.
3. HSIC helps: ReBias without it, which leaves the main model with plain training.
4. ReBias solves cross-bias generalisation: unbiased accuracy against rho.

It writes claims.png and claims.md, and shares its runs with biased_mnist.py. Other flags go on to `hf-margctrl train`.
"""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from biased_mnist import mnist_parser, runs_of, unbiased_accuracy
from matplotlib.figure import Figure
from runs import write_table
from scipy.stats import ttest_rel

ABLATION, VANILLA = "without a biased model", "without HSIC (vanilla)"
VARIANTS = {"ReBias": "rebias", ABLATION: "rebias,biased_model=same", VANILLA: "erm"}
CURVES = {
    "cross-entropy": {"main_loss": "main", "biased_loss": "biased"},
    "HSIC": {"hsic": None},
    "gradient norm": {"grad_norm": "main", "biased_grad_norm": "biased"},
}

Runs = Sequence[dict[str, Any]]


def plot(by_variant: Mapping[str, Mapping[float, Runs]], followed: float) -> Figure:
    figure = Figure(figsize=(10, 5.4), layout="constrained")
    panels = figure.subplot_mosaic([[name for name in CURVES for _ in range(2)], ["epoch"] * 3 + ["rho"] * 3])
    log = by_variant["ReBias"][followed][0]["training_log"]
    for title, curves in CURVES.items():
        for key, name in curves.items():
            panels[title].plot([entry["epoch"] for entry in log], [entry[key] for entry in log], label=name)
        panels[title].set(title=f"ReBias: {title}", xlabel="epoch", yscale="linear" if title == "HSIC" else "log")
    for name, by_rho in by_variant.items():
        histories = [run["history"]["validation"] for run in by_rho[followed] if run["history"]]
        if histories:
            accuracy = 100 * np.mean([history["accuracy"] for history in histories], axis=(0, 2))
            panels["epoch"].plot(histories[0]["epoch"], accuracy, marker=".", label=name)
        panels["rho"].plot(list(by_rho), [100 * unbiased_accuracy(runs) for runs in by_rho.values()], marker="o")
    panels["epoch"].set(title=f"validation, rho = {followed}", xlabel="epoch", ylabel="unbiased accuracy (%)")
    rhos = list(by_variant["ReBias"])
    panels["rho"].set(title="test, after the last epoch", xlabel="rho", xscale="logit")
    panels["rho"].set_xticks(rhos, map(str, rhos))
    panels["rho"].minorticks_off()
    for axes in panels.values():
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
        if axes.get_legend_handles_labels()[0]:
            axes.legend(frameon=False)
    return figure


def summary(runs: Runs, vanilla: Runs) -> str:
    """The mean over seeds, and with several their spread and the 95% t interval of the gain over vanilla."""
    ours, theirs = (100 * np.array([unbiased_accuracy([run]) for run in side]) for side in (runs, vanilla))
    if len(ours) < 2:
        return f"{ours.mean():.1f}"
    interval = "" if runs is vanilla else " ({:+.1f} to {:+.1f})".format(*ttest_rel(ours, theirs).confidence_interval())
    return f"{ours.mean():.1f} ± {ours.std(ddof=1):.1f}{interval}"


def main() -> None:
    parser = mnist_parser(__doc__)
    parser.add_argument("--rho", type=float, nargs="+", default=[0.9, 0.999], help="beside --curves_rho")
    parser.add_argument("--curves_rho", type=float, default=0.98, help="with the ablation, and its curves drawn")
    parser.add_argument("--seeds_elsewhere", type=int, default=3, help="how many of --seeds the other rhos get")
    options, flags = parser.parse_known_args()
    rhos, fewer = sorted({*options.rho, options.curves_rho}), copy.copy(options)
    fewer.seeds = options.seeds[: options.seeds_elsewhere]
    # The ablation trains two full networks, so it runs at one rho.
    tried = dict.fromkeys(VARIANTS, rhos) | {ABLATION: [options.curves_rho]}
    by_variant = {
        name: {rho: runs_of(method, rho, options if rho == options.curves_rho else fewer, flags) for rho in tried[name]}
        for name, method in VARIANTS.items()
    }
    plot(by_variant, options.curves_rho).savefig(options.output_dir / "claims.png", dpi=80)
    write_table(
        options.output_dir / "claims.md",
        ["rho", *rhos],
        (
            [name, *(summary(by_rho[rho], by_variant[VANILLA][rho]) if rho in by_rho else "-" for rho in rhos)]
            for name, by_rho in by_variant.items()
        ),
    )
    compared = (by_variant[name][options.curves_rho] for name in ("ReBias", ABLATION))
    print(f"ReBias against itself {ABLATION}: {summary(*compared)}")


if __name__ == "__main__":
    main()
