"""Preference pairs as a task of two classes, in which every label is `chosen`.

The margin is then the chosen answer's score less the rejected one's, and accuracy is the share of pairs that it wins.
"""

from collections.abc import Sequence

import numpy as np

REJECTED, CHOSEN = SIDES = ("rejected", "chosen")
NEITHER = "neither"  # a cue's value where both answers are alike in it. Otherwise that is the side that has more of it


def are_pairs(label_names: Sequence[str], labels: np.ndarray) -> bool:
    return tuple(label_names) == SIDES and bool(np.all(labels == 1))


def sides_of(differences: np.ndarray) -> np.ndarray:
    """From the chosen answer's amount of something, less the rejected one's."""
    return np.array([REJECTED, NEITHER, CHOSEN])[np.sign(differences).astype(int) + 1]


def signs_of(sides: np.ndarray) -> np.ndarray:
    return (sides == CHOSEN).astype(int) - (sides == REJECTED)


def log_odds_of_sides(sides: np.ndarray) -> np.ndarray:
    """(pairs, 2): what a cue alone tells of the winner, to one who does not know which answer is which."""
    signs = signs_of(sides)
    odds = np.log(((signs > 0).sum() + 1) / ((signs < 0).sum() + 1))
    return np.column_stack([np.zeros(len(signs)), odds * signs]).astype(np.float32)
