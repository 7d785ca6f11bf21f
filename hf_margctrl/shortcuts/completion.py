"""Giving every row a value of a cue that is known on a few: from a person's marks, or from a concept's scores."""

import numpy as np
from scipy.special import softmax

from hf_margctrl.errors import InputError
from hf_margctrl.metrics.folds import codes_of
from hf_margctrl.shortcuts.clusters import (
    MOST_VALUES,
    can_cluster,
    guesses_from,
    hinted_clusters,
    nearest,
    nearest_cell_rule,
)
from hf_margctrl.shortcuts.cues.base import UNKNOWN
from hf_margctrl.shortcuts.rules import FEWEST_ROWS, LEAST_EFFECT
from hf_margctrl.shortcuts.statistics import commonest

CERTAIN, SUREST_SCORE = 50.0, 5.0  # log-odds of a mark, and the most that a concept's score counts for
CALIBRATION_STEPS, SELF_TRAINING_STEPS = 20, 5


def complete(
    values: np.ndarray, scores: np.ndarray | None, points: np.ndarray, labels: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's value, and which of those are clear.

    The known rows are too few to learn the cue from. They pick it among what all the rows suggest, and then steer it.
    """
    is_known, classes = values != UNKNOWN, codes_of(labels)
    names, hints = _hints_of_marks(values) if scores is None else _hints_of_scores(values, scores, classes)
    known, n_classes = hints[is_known].argmax(axis=1), classes.max() + 1
    is_sure = np.ptp(hints, axis=1) >= SUREST_SCORE

    def agreement(guess: np.ndarray) -> float:
        return float((guess[is_known] == known).mean())

    def self_trained(rows: np.ndarray, guess: np.ndarray) -> np.ndarray:
        for _ in range(SELF_TRAINING_STEPS):
            rule = nearest_cell_rule(points[rows], codes_of(classes[rows]), guess[rows])
            free = nearest(points, *rule) % (guess[rows].max() + 1)
            rows, guess = np.arange(len(points)), np.where(is_sure, hints.argmax(axis=1), free)
        return free

    starts = [*guesses_from(points, classes, seed), classes]
    guesses = [commonest(known, start[is_known], start.max() + 1)[start] for start in starts]
    guesses = sorted(
        [self_trained(np.flatnonzero(is_known), hints.argmax(axis=1)), *guesses], key=agreement, reverse=True
    )
    usual = commonest(guesses[0], classes, n_classes)  # marks may have been made on unusual rows
    has_minorities = can_cluster(classes) and len(np.unique(usual)) == len(names) > 1
    fits = hinted_clusters(points, classes, usual, hints, guesses) if has_minorities else []
    # A minority cluster is better placed than a guess, so it may miss a few of the known rows more.
    bar = max(map(agreement, [guesses[0], *(fit.unhinted for fit in fits)])) - LEAST_EFFECT - 1e-9
    if best := max((fit for fit in fits if agreement(fit.unhinted) >= bar), key=lambda fit: fit.gain, default=None):
        return names[best.values], best.values == best.likeliest
    return names[np.where(is_sure, hints.argmax(axis=1), guesses[0])], np.ones(len(values), dtype=bool)


def _hints_of_marks(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    names = np.unique(marked := values[values != UNKNOWN])
    if len(marked) < FEWEST_ROWS or not 1 < len(names) <= MOST_VALUES:
        raise InputError(
            f"The shortcut's column has {len(names)} values in {len(marked)} training and validation rows, and is "
            f"empty in the others. To infer those, fill in at least {FEWEST_ROWS} rows with 2 to {MOST_VALUES} "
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
