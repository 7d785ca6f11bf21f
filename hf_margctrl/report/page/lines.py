"""Each group's validation accuracy and loss over training, as SVG paths."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hf_margctrl.report.page.axes import Axis

MOST_NAMED_GROUPS = 6
MOST_POINTS = 200


@dataclass(frozen=True)
class Panel:
    """Paths lie in a square of side 100."""

    title: str
    axis: Axis
    lines: list[str]  # of the named groups
    band: str | None  # the middle half of the others


@dataclass(frozen=True)
class Curves:
    names: list[str]
    n_others: int
    steps: Axis
    selected_step: int
    panels: list[Panel]


def training_curves(results: Mapping[str, Any]) -> Curves | None:
    """With many groups, those that are worst in the kept model are named. One evaluation makes no curve."""
    history = (results.get("history") or {}).get("validation")
    if not history or len(set(history["step"])) < 2:
        return None
    steps, selected = np.array(history["step"]), results["selection"]["step"]
    accuracy, loss = 100 * np.array(history["accuracy"], dtype=float), np.array(history["loss"], dtype=float)
    nearest = np.abs(steps - selected).argmin()
    named, others = np.split(np.argsort(accuracy[nearest], kind="stable"), [MOST_NAMED_GROUPS])
    kept = np.union1d(np.linspace(0, len(steps) - 1, MOST_POINTS).round().astype(int), [nearest])
    across = Axis(0, max(steps.max(), selected))

    def panel(title: str, values: np.ndarray, axis: Axis) -> Panel:
        def points(heights: np.ndarray) -> list[str]:
            pairs = zip(steps[kept], heights[kept], strict=True)
            return [f"{across.at(step):g} {100 - axis.at(height):.4g}" for step, height in pairs if np.isfinite(height)]

        band = None
        if len(others):
            lower, upper = np.quantile(values[:, others], [0.25, 0.75], axis=1)
            band = _path(points(upper) + points(lower)[::-1])
        return Panel(title, axis, [_path(points(values[:, group])) for group in named], band)

    panels = [
        panel("Accuracy (%)", accuracy, Axis.of_accuracies(np.nanmin(accuracy))),
        panel("Log-loss", loss, Axis.around(0, loss[np.isfinite(loss)].max(initial=1e-3))),
    ]
    return Curves([history["groups"][group] for group in named], len(others), across, selected, panels)


def _path(points: list[str]) -> str:
    return "M" + "L".join(points) if points else ""
