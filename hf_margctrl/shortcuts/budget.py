"""How many trials a search may make, and for how long."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

SECONDS_FOR_ANY_FIT = 3.0


@dataclass
class Budget:
    rounds: int
    minutes: float | None = None
    agreed: Callable[[bool], bool] = bool  # among processes, whose clocks differ
    started: float = field(default_factory=time.monotonic)

    def has_time(self, seconds: float, share: float = 1.0) -> bool:
        """For a trial that takes so long, within this share of the whole time."""
        return not self.minutes or self.agreed(time.monotonic() + seconds <= self.started + 60 * self.minutes * share)

    def deadline(self, share: float) -> Callable[[], bool] | None:
        """Whether a fit has used this share of the time that was left. A large one then stops where it is."""
        if not self.minutes:
            return None
        now = time.monotonic()
        end = now + max(share * (self.started + 60 * self.minutes - now), SECONDS_FOR_ANY_FIT)
        return lambda: self.agreed(time.monotonic() > end)
