"""Histograms of the margins in each group, on one shared axis."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hf_margctrl.report.page.axes import Axis
from hf_margctrl.report.page.scored import Scored

WORST_SHOWN, BEST_SHOWN = 6, 2
BINS = 36
TAIL = 0.01  # of each group at each end, which may fall into the outermost bin so as not to stretch the axis


@dataclass(frozen=True)
class Histogram:
    name: str
    n_rows: int
    # For each model, SVG paths in a square of side 100: of the bins under zero, and of those over it.
    outlines: list[tuple[str, str]]


@dataclass(frozen=True)
class Histograms:
    model_numbers: list[int]  # of those that have logits
    axis: Axis
    groups: list[Histogram]
    n_groups: int


def margin_histograms(models: Sequence[Scored]) -> Histograms | None:
    """None where no model has logits."""
    known = {number: model.margins for number, model in enumerate(models) if model.margins is not None}
    if not known:
        return None
    first = models[min(known)]
    extremes = first.worst_first[:WORST_SHOWN] + first.worst_first[WORST_SHOWN:][-BEST_SHOWN:]
    groups = [(group, rows) for group in extremes if len(rows := first.members(group))]
    values = [[margins[rows] for margins in known.values()] for _, rows in groups]
    finite = [
        kept for same in values for margins_of_run in same if len(kept := margins_of_run[np.isfinite(margins_of_run)])
    ]
    if not finite:
        return None
    edges = _edges(finite)
    histograms = [
        Histogram(group.name, len(rows), _outlines(same, edges))
        for (group, rows), same in zip(groups, values, strict=True)
    ]
    return Histograms(list(known), Axis(edges[0], edges[-1]), histograms, len(first.worst_first))


def _edges(samples: Sequence[np.ndarray]) -> np.ndarray:
    """Zero is an edge, with bins on both sides, so that no bin mixes the two signs."""
    ends = np.array([np.quantile(sample, [TAIL, 1 - TAIL]) for sample in samples])
    low, high = min(ends.min(), 0), max(ends.max(), 0)
    width = (high - low) / BINS or 1
    return width * np.arange(math.floor(low / width) - 2, math.ceil(high / width) + 3)


def _outlines(samples: Sequence[np.ndarray], edges: np.ndarray) -> list[tuple[str, str]]:
    counts = np.array([np.histogram(sample.clip(edges[0], edges[-1]), edges)[0] for sample in samples])
    across, zero = np.linspace(0, 100, len(edges)), int(np.searchsorted(edges, 0))
    tops = 100 - 96 * counts / max(counts.max(), 1)
    return [(_steps(across[: zero + 1], top[:zero]), _steps(across[zero:], top[zero:])) for top in tops]


def _steps(across: np.ndarray, tops: np.ndarray) -> str:
    steps = "".join(f"V{top:.1f}H{end:.1f}" for top, end in zip(tops, across[1:], strict=True))
    return f"M{across[0]:.1f} 100{steps}V100"
