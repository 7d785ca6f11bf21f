"""The four claims that the reproduction of ReBias examined, on Biased MNIST.

    python recipes/rebias/claims.py --output_dir runs/reduced

1. The min-max converges: both losses, HSIC and the gradient norms over training.
2. The biased model helps: ReBias against a second model that is not biased, but has the main one's architecture.
3. HSIC helps: ReBias without it, which leaves the main model with plain training.
4. ReBias solves cross-bias generalisation: unbiased accuracy against rho.

It writes claims.png and claims.md, and shares its runs with biased_mnist.py. Other flags go on to `hf-margctrl train`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from biased_mnist import mnist_parser, runs_of, unbiased_accuracy
from matplotlib.figure import Figure
from runs import write_table

from hf_margctrl.results.wording import percent

VARIANTS = {"ReBias": "rebias", "without a biased model": "rebias,biased_model=same", "without HSIC (vanilla)": "erm"}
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


def main() -> None:
    parser = mnist_parser(__doc__)
    parser.add_argument("--rho", type=float, nargs="+", default=[0.9, 0.95, 0.98, 0.99, 0.999])
    parser.add_argument("--curves_rho", type=float, default=0.98, help="whose training curves are drawn")
    options, flags = parser.parse_known_args()
    rhos = sorted({*options.rho, options.curves_rho})
    # The ablation trains two full networks, so it runs at one rho.
    tried = dict.fromkeys(VARIANTS, rhos) | {"without a biased model": [options.curves_rho]}
    by_variant = {
        name: {rho: runs_of(method, rho, options, flags) for rho in tried[name]} for name, method in VARIANTS.items()
    }
    plot(by_variant, options.curves_rho).savefig(options.output_dir / "claims.png", dpi=80)
    write_table(
        options.output_dir / "claims.md",
        ["rho", *rhos],
        (
            [name, *(percent(unbiased_accuracy(by_rho[rho]) if rho in by_rho else None) for rho in rhos)]
            for name, by_rho in by_variant.items()
        ),
    )


if __name__ == "__main__":
    main()
