"""Giving every row a value of a cue that is known on a few: from a person's marks, or from a concept's scores."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from hf_margctrl.cues.crossings import can_cross, hinted_crossings
from hf_margctrl.cues.cue import UNKNOWN
from hf_margctrl.cues.mixtures import MOST_VALUES, MixtureCue, cue_from_known_values, cue_from_marked_rows, infer_cues
from hf_margctrl.cues.overlap import commonest
from hf_margctrl.errors import InputError
from hf_margctrl.metrics.folds import codes_of

FEWEST_MARKED_ROWS = 6
CERTAIN, SUREST_SCORE = 50.0, 5.0  # log-odds of a mark, and the most that a concept's score counts for
CALIBRATION_STEPS = 20
# A crossing is better placed than a cluster, so it may miss this share of the known rows more.
SLACK = 0.06
MOST_STARTS = 4


@dataclass(frozen=True)
class Completion:
    model: MixtureCue
    names: np.ndarray  # of its values

    def of(self, values: np.ndarray, points: np.ndarray) -> np.ndarray:
        return np.where(values == UNKNOWN, self.names[self.model.values_of(points)], values)


def complete(
    values: np.ndarray, scores: np.ndarray | None, points: np.ndarray, labels: np.ndarray, n_classes: int, seed: int
) -> tuple[Completion, np.ndarray, np.ndarray]:
    """The rule for other rows, these rows' values, and which of those are clear.

    The known rows are too few to learn the cue from. They pick it among what all the rows suggest, and then steer it.
    """
    is_known, classes = values != UNKNOWN, codes_of(labels)
    names, hints = _hints_of_marks(values) if scores is None else _hints_of_scores(values, scores, classes)
    known = hints[is_known].argmax(axis=1)
    guesses = [cue.values_of(points) for cue in infer_cues(points, labels, n_classes, seed)]
    guesses = [commonest(known, guess[is_known], guess.max() + 1)[guess] for guess in guesses]
    if len(np.unique(known)) > 1:
        marks = np.where(is_known, hints.argmax(axis=1), -1)
        guesses.append(cue_from_marked_rows(points, labels, n_classes, marks).values_of(points))

    def agreement(guess: np.ndarray) -> float:
        return float((guess[is_known] == known).mean())

    by_class = commonest(known, classes[is_known], classes.max() + 1)[classes]
    guesses = sorted([*guesses, by_class], key=agreement, reverse=True)
    usual = commonest(guesses[0], classes, classes.max() + 1)  # marks may have been made on unusual rows
    is_crossable = can_cross(classes) and len(np.unique(usual)) == len(names) > 1
    crossings = hinted_crossings(points, classes, usual, hints, guesses[:MOST_STARTS]) if is_crossable else []
    bar = max(map(agreement, [guesses[0], *(crossing.unhinted for crossing in crossings)])) - SLACK
    if fitting := [crossing for crossing in crossings if agreement(crossing.unhinted) >= bar]:
        best = max(fitting, key=lambda crossing: crossing.gain)
        codes, is_clear = best.values, best.values == best.likeliest
    else:
        is_sure = np.ptp(hints, axis=1) >= SUREST_SCORE
        codes, is_clear = np.where(is_sure, hints.argmax(axis=1), guesses[0]), np.ones(len(values), dtype=bool)
    return Completion(cue_from_known_values(points, labels, n_classes, codes), names), names[codes], is_clear


def _hints_of_marks(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    names = np.unique(marked := values[values != UNKNOWN])
    if len(marked) < FEWEST_MARKED_ROWS or not 1 < len(names) <= MOST_VALUES:
        raise InputError(
            f"The shortcut's column has {len(names)} values in {len(marked)} training and validation rows, and is "
            f"empty in the others. To infer those, fill in at least {FEWEST_MARKED_ROWS} rows with 2 to {MOST_VALUES} "
            "values, or fill in every row."
        )
    return names, CERTAIN * (values[:, None] == names)


def _hints_of_scores(values: np.ndarray, scores: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Zero-shot scores lean to one description, so each value's are modelled as a Gaussian, and fitted by EM."""
    is_known = values != UNKNOWN
    names, start = np.unique(values[is_known], return_inverse=True)
    points, in_class = (scores[:, 1:] - scores[:, :1])[is_known], np.eye(classes.max() + 1)[classes[is_known]]
    points, chances = (points - points.mean(axis=0)) / points.std(axis=0).clip(1e-9), np.eye(len(names))[start]
    for _ in range(CALIBRATION_STEPS):
        means = chances.T @ points / (chances.sum(axis=0)[:, None] + 1e-9)
        noise = (points.T @ points - means.T @ chances.T @ points) / len(points) + 1e-3 * np.eye(points.shape[1])
        axes = np.linalg.solve(noise, means.T)
        evidence = points @ axes - (means * axes.T).sum(axis=1) / 2
        counts = in_class.T @ chances + 1
        chances = softmax(evidence + in_class @ np.log(counts / counts.sum(axis=1, keepdims=True)), axis=1)
    hints = np.zeros((len(values), len(names)))
    hints[is_known] = (evidence - evidence.max(axis=1, keepdims=True)).clip(-SUREST_SCORE)
    return names, hints
