"""Where values and round tick marks lie along a chart's side."""

import math
from dataclasses import dataclass

MOST_STEPS = 5


@dataclass(frozen=True)
class Axis:
    start: float
    end: float

    @classmethod
    def around(cls, low: float, high: float) -> "Axis":
        """From the tick at or under `low` to that at or over `high`."""
        step = round_step((high - low) / MOST_STEPS)
        start, end = math.floor(low / step) * step, math.ceil(high / step) * step
        return cls(start, end) if start < end else cls(start - step, end)

    @classmethod
    def of_accuracies(cls, lowest: float) -> "Axis":
        """Percentages up to 100, from a start that leaves room for `lowest`."""
        return cls(next((start for start in (90, 80, 50) if start <= lowest), 0), 100)

    def at(self, value: float) -> float:
        """In percent of the axis's length."""
        return round(100 * (value - self.start) / (self.end - self.start), 2)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        step = round_step((self.end - self.start) / MOST_STEPS)
        numbers = range(math.ceil(self.start / step - 1e-9), math.floor(self.end / step + 1e-9) + 1)
        return [(self.at(number * step), f"{number * step:,.8g}") for number in numbers]


def round_step(at_least: float) -> float:
    if at_least <= 0:
        return 1.0
    magnitude = 10.0 ** math.floor(math.log10(at_least))
    return next(factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude >= at_least * (1 - 1e-9))
