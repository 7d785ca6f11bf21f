"""Which class is the positive one, and deciding for it at a threshold on its probability."""

import math
import re
from collections.abc import Sequence

import numpy as np

# Names of the class in which nothing is the matter.
UNREMARKABLE = re.compile(
    r"(?i)(non|not|no)([\W_].*)?|n|(label[_ ]?)?0|-1?|false|neg(ative)?|normal|neutral|none|ham|benign|healthy|"
    r"clean|safe|ok|civil"
)
ROUNDING = 1e-9  # a probability that equals the threshold is flagged, whatever its logarithm came to


def evident_positive(names: Sequence[str]) -> int | None:
    """Of two classes, the one whose absence the other's name says."""
    if len(names) != 2:
        return None
    keys = [re.sub(r"[\W_]", "", name.casefold()) for name in names]
    denials = [key in (f"non{other}", f"not{other}", f"no{other}") for key, other in (keys, keys[::-1])]
    absent = denials if any(denials) else [bool(UNREMARKABLE.fullmatch(name)) for name in names]
    return absent.index(False) if sum(absent) == 1 else None


def shown_positive(names: Sequence[str]) -> int | None:
    """Whose rates a table shows, under its name. Nothing is decided by it."""
    return None if len(names) != 2 else int(evident_positive(names) != 0)


def log_odds_of(logits: np.ndarray, is_positive: np.ndarray) -> np.ndarray:
    """Of the classes that `is_positive` marks, against the others."""
    positives, others = (
        np.logaddexp.reduce(logits[:, side].astype(float), axis=1) for side in (is_positive, ~is_positive)
    )
    return positives - others


def is_flagged(log_odds: np.ndarray, threshold: float) -> np.ndarray:
    return log_odds >= (math.inf if threshold >= 1 else math.log(threshold / (1 - threshold)) - ROUNDING)


def classes_at(logits: np.ndarray, is_positive: np.ndarray, threshold: float) -> np.ndarray:
    """The likeliest positive class where they reach the threshold together, and else the likeliest other."""
    flagged = is_flagged(log_odds_of(logits, is_positive), threshold)
    return np.where(is_positive == flagged[:, None], logits, -np.inf).argmax(axis=1)


def threshold_for(negatives: np.ndarray, false_positive_rate: float) -> float:
    """From the log-odds of negative rows: the lowest threshold that flags no more than that share of them."""
    falling = np.sort(negatives)[::-1]
    spared = falling[int(false_positive_rate * len(falling) + ROUNDING)]
    # Halfway to the next score, so that rounding on another machine changes no decision.
    cut = (spared + falling[falling > spared].min(initial=spared + 0.02)) / 2
    return float(np.exp(-np.logaddexp(0, -cut)))
