"""Linear heads on fixed features, fitted over the training and validation rows together, and kept as trials."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from scipy.special import softmax

from hf_margctrl.heads.probes import Probes
from hf_margctrl.losses.configured import ConfiguredLoss
from hf_margctrl.methods.margin import SDConfig
from hf_margctrl.metrics.odds import log_odds_from
from hf_margctrl.repairing.choice import Trial
from hf_margctrl.repairing.pool import Pool
from hf_margctrl.repairing.suspects import Suspect

GIVEN = "The model as it was given"
LEANING = 10  # rows of each class, by which a split's own odds are drawn to those of all the rows

Fitted = Literal["own", "dealt", "both"]
ON_ROWS = {"own": "", "dealt": ", on rows with it dealt at random", "both": ", with and without dealing it at random"}


@dataclass(frozen=True)
class Setting:
    loss: str
    penalty: float
    balanced: bool = True
    cues: tuple[int, ...] = ()  # among the suspects
    strength: float = 1.0
    rows: Fitted = "own"


class HeadSearch:
    """A head to `start` from (classes x features, then the bias) is the reference, and penalties pull to it."""

    def __init__(
        self,
        features: np.ndarray,
        pool: Pool,
        n_classes: int,
        *,
        start: np.ndarray | None = None,
        fit_bias: bool = True,
        seed: int = 0,
        device: torch.device | None = None,
    ) -> None:
        self.pool, self.labels, self.n_classes, self.seed = pool, pool.labels, n_classes, seed
        self.probes = Probes(
            features, self.labels, n_classes, fit_bias, seed, device or torch.device("cpu"), pool.units
        )
        self.probes.folds = self.probes.folds[~pool.is_dealt][pool.twins]
        self.suspects: list[Suspect] = []
        self.trials: list[Trial] = []
        self.heads: dict[str, np.ndarray] = {}
        self.settings: dict[str, Setting] = {}
        self._start = start
        if start is not None:
            self._start_logits = features @ start[:, :-1].T + start[:, -1]
            self._moves_with = _nearest_seen_classes(self._start_logits, self.labels)
            self._add(GIVEN, True, (), np.zeros_like(start), np.zeros_like(self._start_logits))

    def run(self, setting: Setting, is_late: Callable[[], bool] | None = None) -> None:
        if setting.loss == "sd":
            name = "SD, class-balanced"
        elif setting.cues:
            name = f"Logit adjustment at strength {setting.strength:g} for {self.name_of(setting.cues)}"
            name += ON_ROWS[setting.rows]
        else:
            name = "ERM, class-balanced" if setting.balanced else "ERM"
        name += f", head with L2 {setting.penalty:g}"
        self.settings[name] = setting
        fitted = self.probes.fit(*self._terms(setting), is_late)
        self._add(name, setting.loss == "erm" and not setting.cues, setting.cues, *fitted)

    def finish(self, name: str, is_late: Callable[[], bool] | None = None) -> None:
        """Where trials were fitted on a sample, give this one's head all the rows."""
        if self.probes.is_sampled and name in self.settings:
            start = 0 if self._start is None else self._start
            head = self.probes.fit_on_all_rows(self.heads[name] - start, *self._terms(self.settings[name]), is_late)
            self.heads[name] = head if self._start is None else start + head[self._moves_with]

    def _terms(self, setting: Setting) -> tuple[float, np.ndarray | None, np.ndarray, ConfiguredLoss | None]:
        """The penalty, the log-odds, the rows' weights and the margin loss."""
        weights = self._is_fitted(setting).astype(float)
        if setting.loss == "sd":  # offsets would use up the small margins that this loss allows
            return (
                setting.penalty,
                None,
                weights / np.bincount(self.labels)[self.labels],
                ConfiguredLoss(SDConfig(), None),
            )
        return setting.penalty, self._log_odds(setting) if setting.cues or setting.balanced else None, weights, None

    def on_training_rows(self, setting: Setting) -> np.ndarray:
        """An adjusted head for a whole model to start from, which the validation rows can still judge."""
        weights = self._is_fitted(setting) & ~self.pool.is_validation
        return self.probes.fit(setting.penalty, self._log_odds(setting), weights.astype(float))[0]

    def _is_fitted(self, setting: Setting) -> np.ndarray:
        return (self.pool.is_dealt == (setting.rows == "dealt")) | (setting.rows == "both")

    def name_of(self, cues: tuple[int, ...]) -> str:
        return " and ".join(self.suspects[cue].name for cue in cues)

    def _add(self, name: str, is_reference: bool, cues: tuple[int, ...], head: np.ndarray, logits: np.ndarray) -> None:
        if self._start is not None:
            head, logits = self._start + head[self._moves_with], self._start_logits + logits[:, self._moves_with]
        self.heads[name] = head
        self.trials.append(Trial.of(name, is_reference, logits, self.labels, cues))

    def _log_odds(self, setting: Setting) -> np.ndarray:
        """What separate suspects tell of the class is added up, since few rows go against two at once."""
        known = self.labels, self.pool.part_of_row, self.n_classes
        log_odds = log_odds_from(np.zeros_like(self.labels), *known)
        log_odds *= 1 - len(setting.cues)
        for cue in setting.cues:
            log_odds += log_odds_from(self.suspects[cue].values, *known, setting.strength, LEANING)
        return log_odds if self._start is None else log_odds + self._start_logits


def _nearest_seen_classes(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each class itself or, if no row has it, the one most often taken for it. Moving together keeps their boundary."""
    seen, probabilities = np.unique(labels), softmax(logits, axis=1)
    nearest = seen[np.argmax([probabilities[labels == label].mean(axis=0) for label in seen], axis=0)]
    nearest[seen] = seen
    return nearest
