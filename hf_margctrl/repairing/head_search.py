"""The search for the best linear head on fixed features, over the training and validation rows together."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, product
from typing import Literal

import numpy as np
import torch
from scipy.special import softmax
from sklearn.metrics import mutual_info_score

from hf_margctrl.heads.probes import Probes
from hf_margctrl.losses.configured import ConfiguredLoss
from hf_margctrl.methods.margin import SDConfig
from hf_margctrl.metrics.odds import log_odds_from
from hf_margctrl.repairing.choice import Judge, Trial, about_as_good_as_the_best_erm
from hf_margctrl.repairing.suspects import Pool, Suspect, inferred_suspects, lead_suspect

# In the order of trying, so that a small budget already spans the range.
PENALTIES = (3e-3, 3e-2, 3e-4, 0.3, 1e-2, 1e-3, 0.1, 1e-4, 3e-5, 1.0, 1e-5, 3e-6, 3.0)
# (times ERM's penalty, strength). Once a few rows against the cue count for much, a head needs a stronger penalty.
ADJUSTMENTS = ((10, 1.0), (2, 1.0), (1, 0.7))
ROUNDS = 2 * len(PENALTIES)
# On the distance from a given head, the closest first.
REPAIR_PENALTIES = (1.0, 0.1, 3e-2, 1e-2, 3e-3, 1e-3, 3e-4, 1e-4)
GIVEN = "The model as it was given"

Fitted = Literal["own", "dealt", "both"]
ON_ROWS = {"own": "", "dealt": ", on rows with it dealt at random", "both": ", with and without dealing it at random"}


@dataclass(frozen=True)
class Setting:
    loss: str
    penalty: float
    balanced: bool = True
    cue: int | None = None  # among the suspects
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
        infers: bool = True,
        start: np.ndarray | None = None,
        fit_bias: bool = True,
        seed: int = 0,
        device: torch.device | None = None,
    ) -> None:
        self.pool, self.labels, self.n_classes, self.infers, self.seed = pool, pool.labels, n_classes, infers, seed
        self.probes = Probes(features, self.labels, n_classes, fit_bias, seed, device or torch.device("cpu"))
        self.probes.folds[pool.is_dealt] = self.probes.folds[~pool.is_dealt][: pool.is_dealt.sum()]  # as their twins
        self.trials: list[Trial] = []
        self.heads: dict[str, np.ndarray] = {}
        self.settings: dict[str, Setting] = {}
        self._start = np.zeros((n_classes, features.shape[1] + 1), np.float32) if start is None else start
        self._start_logits = features @ self._start[:, :-1].T + self._start[:, -1]
        self._moves_with = np.arange(n_classes)
        if start is not None:
            self._add(GIVEN, True, None, np.zeros_like(start), np.zeros_like(self._start_logits))
            self._moves_with = _nearest_seen_classes(self._start_logits, self.labels)

    @cached_property
    def suspects(self) -> list[Suspect]:
        """The leads come first."""
        arguments = self.pool, self.probes.points, self.n_classes
        leads = [lead_suspect(*arguments)] if self.pool.train.values else []
        return leads + (inferred_suspects(*arguments, self.seed) if self.infers else [])

    def judge(self, cue: int, rows: slice = slice(None)) -> Judge:
        agrees = [own[rows] for own in self.suspects[cue].agrees]
        return Judge.of_cue(self.labels[rows], *agrees, is_dealt=self.pool.is_dealt[rows])

    def most_telling_cue(self) -> int | None:
        """The cue with the fewest values among those that tell about the most of the training labels."""
        rows = ~self.pool.is_validation
        told = [mutual_info_score(self.labels[rows], suspect.values[rows]) for suspect in self.suspects]
        close = [cue for cue, amount in enumerate(told) if amount >= 0.95 * max(told)]
        return min(close, key=lambda cue: len(np.unique(self.suspects[cue].values)), default=None)

    def plain_settings(self) -> Iterator[Setting]:
        return (Setting("erm", penalty, balanced) for balanced, penalty in product((True, False), PENALTIES))

    def other_settings(self) -> Iterator[Setting]:
        """These start from the strongest penalty that has suited ERM so far."""
        suited = about_as_good_as_the_best_erm(self.trials, Judge.of_classes(self.pool.own_labels))
        penalty = max(self.settings[trial.name].penalty for trial in suited)
        adjusted = [self._adjusted(float(f"{times * penalty:.2g}"), strength) for times, strength in ADJUSTMENTS]
        plain_rivals = [Setting("sd", penalty / times) for times in (1, 10)]
        further = [] if self.infers else [self._adjusted(float(f"{times * penalty:.2g}")) for times in (50, 0.3)]
        return chain(adjusted[0], plain_rivals * self.infers, *adjusted[1:], *further)

    def repair_settings(self) -> list[Setting]:
        return [setting for penalty in REPAIR_PENALTIES for setting in self._adjusted(penalty)]

    def run(self, setting: Setting) -> None:
        log_odds, weights = None, (self.pool.is_dealt == (setting.rows == "dealt")) | (setting.rows == "both")
        if setting.loss == "sd":
            # Offsets would use up the small margins that this loss allows.
            name, weights = "SD, class-balanced", weights / np.bincount(self.labels)[self.labels]
        elif setting.cue is not None:
            suspect = self.suspects[setting.cue]
            name = f"Logit adjustment at strength {setting.strength:g} for {suspect.name}{ON_ROWS[setting.rows]}"
            log_odds = self._log_odds(suspect.values, setting.strength) + self._start_logits
        elif setting.balanced:
            name, log_odds = "ERM, class-balanced", self._log_odds(np.zeros_like(self.labels))
        else:
            name = "ERM"
        margin_loss = ConfiguredLoss(SDConfig(), None) if setting.loss == "sd" else None
        name += f", head with L2 {setting.penalty:g}"
        self.settings[name] = setting
        fitted = self.probes.fit(setting.penalty, log_odds, weights.astype(float), margin_loss)
        self._add(name, setting.loss == "erm" and setting.cue is None, setting.cue, *fitted)

    def _add(self, name: str, is_reference: bool, cue: int | None, head: np.ndarray, logits: np.ndarray) -> None:
        self.heads[name] = self._start + head[self._moves_with]
        predictions = (self._start_logits + logits[:, self._moves_with]).argmax(axis=1)
        self.trials.append(Trial(name, is_reference, predictions, predictions == self.labels, cue))

    def _adjusted(self, penalty: float, strength: float = 1.0) -> list[Setting]:
        ways: tuple[Fitted, ...] = ("dealt", "both", "own") if self.pool.train.dealt else ("own",)
        return [
            Setting("erm", penalty, True, cue, strength, rows) for cue in range(len(self.suspects)) for rows in ways
        ]

    def _log_odds(self, values: np.ndarray, strength: float = 1.0) -> np.ndarray:
        return log_odds_from(values, self.labels, self.pool.part_of_row, self.n_classes, strength)


def _nearest_seen_classes(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each class itself or, if no row has it, the one most often taken for it. Moving together keeps their boundary."""
    seen, probabilities = np.unique(labels), softmax(logits, axis=1)
    nearest = seen[np.argmax([probabilities[labels == label].mean(axis=0) for label in seen], axis=0)]
    nearest[seen] = seen
    return nearest
