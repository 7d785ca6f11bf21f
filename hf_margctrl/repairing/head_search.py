"""The search for the best linear head on fixed features, over the training and validation rows together."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, product

import numpy as np
import torch
from sklearn.metrics import mutual_info_score

from hf_margctrl.cues.mixtures import MOST_VALUES, Cue, cue_from_known_values, infer_cues
from hf_margctrl.heads.probes import Probes
from hf_margctrl.losses.configured import ConfiguredLoss
from hf_margctrl.methods.margin import SDConfig
from hf_margctrl.metrics.attributes import Attributes
from hf_margctrl.metrics.odds import log_odds_from
from hf_margctrl.repairing.choice import Groups, Trial, about_as_good_as_the_best_erm, proven_shortcuts

# In the order of trying, so that a small budget already spans the range.
PENALTIES = (3e-3, 3e-2, 3e-4, 0.3, 1e-2, 1e-3, 0.1, 1e-4, 3e-5, 1.0, 1e-5, 3e-6, 3.0)
# (times ERM's penalty, strength). Once a few rows against the cue count for much, a head needs a stronger penalty.
ADJUSTMENTS = ((10, 1.0), (2, 1.0), (1, 0.7))
ROUNDS = 2 * len(PENALTIES)


@dataclass(frozen=True)
class Setting:
    loss: str
    penalty: float
    balanced: bool = True
    cue: int | None = None
    strength: float = 1.0


class HeadSearch:
    """The last `n_validation` rows are the validation split. Only their `attributes` may be known."""

    def __init__(
        self,
        features: np.ndarray,
        labels: np.ndarray,
        n_classes: int,
        n_validation: int,
        attributes: Attributes | None,
        *,
        fit_bias: bool = True,
        seed: int = 0,
        device: torch.device | None = None,
    ) -> None:
        self.probes = Probes(features, labels, n_classes, fit_bias, seed, device or torch.device("cpu"))
        self.labels, self.n_classes, self.attributes, self.seed = labels, n_classes, attributes, seed
        self.is_validation = np.arange(len(labels)) >= len(labels) - n_validation
        self.trials: list[Trial] = []
        self.heads: dict[str, np.ndarray] = {}
        self.settings: dict[str, Setting] = {}

    @cached_property
    def cues(self) -> list[Cue]:
        points, known = self.probes.points, self.attributes and self.attributes.disjoint()
        cues = infer_cues(points, self.labels, self.n_classes, self.seed)
        if known and 1 < len(known.cells) <= MOST_VALUES:
            rows = self.is_validation
            cues.insert(0, cue_from_known_values(points[rows], self.labels[rows], self.n_classes, known.members))
        return cues

    @cached_property
    def values(self) -> list[np.ndarray]:
        return [cue.values_of(self.probes.points) for cue in self.cues]

    def agrees(self, cue: int) -> np.ndarray:
        """Whether each row's value of the cue is one that points to the row's own class."""
        return self.cues[cue].favoured[self.labels, self.values[cue]]

    def groups(self, cue: int, rows: slice = slice(None)) -> Groups:
        return Groups.of_cue(self.labels[rows], self.agrees(cue)[rows])

    def shortcuts(self) -> list[int]:
        return proven_shortcuts(self.trials, self.labels, {cue: self.groups(cue) for cue in range(len(self.cues))})

    def most_telling_cue(self) -> int | None:
        """The cue with the fewest values among those that tell about the most of the training labels."""
        rows = ~self.is_validation
        told = [mutual_info_score(self.labels[rows], values[rows]) for values in self.values]
        close = [cue for cue, amount in enumerate(told) if amount >= 0.95 * max(told)]
        return min(close, key=lambda cue: len(self.cues[cue].value_means), default=None)

    def plain_settings(self) -> Iterator[Setting]:
        return (Setting("erm", penalty, balanced) for balanced, penalty in product((True, False), PENALTIES))

    def other_settings(self) -> Iterator[Setting]:
        """These start from the strongest penalty that has suited ERM so far."""
        suited = about_as_good_as_the_best_erm(self.trials, Groups.of_classes(self.labels))
        penalty = max(self.settings[trial.name].penalty for trial in suited)
        adjusted = [
            [Setting("erm", float(f"{times * penalty:.2g}"), True, cue, strength) for cue in range(len(self.cues))]
            for times, strength in ADJUSTMENTS
        ]
        return chain(adjusted[0], (Setting("sd", penalty / times) for times in (1, 10)), *adjusted[1:])

    def run(self, setting: Setting) -> None:
        log_odds = weights = None
        if setting.loss == "sd":
            # Offsets would use up the small margins that this loss allows.
            name, weights = "SD, class-balanced", 1 / np.bincount(self.labels)[self.labels]
        elif setting.cue is not None:
            name = f"Logit adjustment at strength {setting.strength:g} for {self.cue_name(setting.cue)}"
            log_odds = self._log_odds(self.values[setting.cue], setting.strength)
        elif setting.balanced:
            name, log_odds = "ERM, class-balanced", self._log_odds(np.zeros_like(self.labels))
        else:
            name = "ERM"
        margin_loss = ConfiguredLoss(SDConfig(), None) if setting.loss == "sd" else None
        name += f", head with L2 {setting.penalty:g}"
        self.heads[name], logits = self.probes.fit(setting.penalty, log_odds, weights, margin_loss)
        self.settings[name] = setting
        is_erm = setting.loss == "erm" and setting.cue is None
        predictions = logits.argmax(axis=1)
        self.trials.append(Trial(name, is_erm, predictions, predictions == self.labels, setting.cue))

    def cue_name(self, cue: int) -> str:
        return f"cue {cue + 1} ({self.cues[cue].name})"

    def _log_odds(self, values: np.ndarray, strength: float = 1.0) -> np.ndarray:
        return log_odds_from(values, self.labels, self.is_validation.astype(int), self.n_classes, strength)
