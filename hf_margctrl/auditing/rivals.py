"""Other reasons for a cue's rows to be wrong, which make it a weak spot and not a shortcut."""

import numpy as np

from hf_margctrl.auditing.pushes import separation
from hf_margctrl.cues import Cue
from hf_margctrl.cues.evidence import FEWEST_ROWS, Evidence
from hf_margctrl.cues.words import WordCue
from hf_margctrl.metrics.intervals import Z_95

HARD = "hard in other classes too"
SUBCLASS = "rare outside this class"
EVIDENCE = "may be honest evidence"
NOISY = "labels look noisy"

SHARED_HARM = 0.25  # of the gap: how much accuracy the favoured class may lose before the rows count as hard
# Slices are cut from what the model itself sees, so some go with the mistakes of any model. They are asked for more.
LEAST_SHARING = 0.5
LEAST_EXCESS = 1.5
LEAST_LEANING = 0.6
MOST_SEPARATION_LOST = 0.07
INFORMATIVE = 0.65  # the separation at which the other words say something about the label
CHANCE_ERRORS = 3.0  # standard errors, by which they must beat chance among the rows with the word


def rival_explanation(
    cue: Cue,
    evidence: Evidence,
    labels: np.ndarray,
    predictions: np.ndarray,
    logits: np.ndarray | None,
    *,
    towards: int,
    harmed: int,
    gap: float,
) -> str | None:
    """A shortcut pushes whatever the label, so rows that do belong to the class `towards` must not suffer from it."""
    if cue.may_be_evidence(evidence):
        return EVIDENCE
    has_cue, is_favoured, is_harmed = cue.holds(evidence), labels == towards, labels == harmed
    is_pushed = predictions == towards
    leaning = None if logits is None else logits[:, towards] - logits[:, harmed]
    cued, rest = is_favoured & has_cue, is_favoured & ~has_cue
    if cued.sum() < FEWEST_ROWS:
        # A word or a colour is in the input itself, and an edit can settle the matter.
        return SUBCLASS if cue.kind in ("column", "slice") else None
    if rest.any() and is_pushed[rest].mean() - is_pushed[cued].mean() > SHARED_HARM * gap:
        return HARD
    if cue.kind == "slice":
        sharing = has_cue[is_favoured].mean() / has_cue[is_harmed].mean()
        if sharing < LEAST_SHARING:
            return SUBCLASS
        # A slice that goes with the class in this very data has earned that much push.
        if _least_odds_ratio(has_cue[is_harmed], is_pushed[is_harmed]) < LEAST_EXCESS * max(sharing, 1):
            return EVIDENCE
        if leaning is not None and not _shifts_both(leaning, has_cue, is_favoured, is_harmed):
            return EVIDENCE
    if isinstance(cue, WordCue) and _looks_mislabelled(cue, evidence, leaning, is_favoured, is_harmed):
        return NOISY
    return None


def _least_odds_ratio(has_cue: np.ndarray, is_pushed: np.ndarray) -> float:
    """The lower end of Woolf's 95% interval."""
    neither, only_pushed, only_cued, both = cells = np.bincount(2 * has_cue + is_pushed, minlength=4) + 0.5
    return float(both * neither / (only_pushed * only_cued) * np.exp(-Z_95 * np.sqrt((1 / cells).sum())))


def _shifts_both(leaning: np.ndarray, has_cue: np.ndarray, is_favoured: np.ndarray, is_harmed: np.ndarray) -> bool:
    """A background moves both classes the same way, and keeps them apart. Look-alikes of a class just blend into it."""
    cued, rest = leaning[is_favoured & has_cue], leaning[is_favoured & ~has_cue]
    lost = separation(leaning[is_favoured], leaning[is_harmed]) - separation(cued, leaning[is_harmed & has_cue])
    return (len(rest) < FEWEST_ROWS or separation(cued, rest) >= LEAST_LEANING) and lost <= MOST_SEPARATION_LOST


def _looks_mislabelled(
    cue: WordCue, evidence: Evidence, leaning: np.ndarray | None, is_favoured: np.ndarray, is_harmed: np.ndarray
) -> bool:
    """A shortcut overrides what the rest of the text says. A mislabelled row has nothing left that speaks for it."""
    has_cue = cue.holds(evidence)
    if has_cue[is_favoured].mean() < 2 * has_cue[is_harmed].mean():
        return False
    scores = _scores_of_other_words([word for own in cue.phrases for word in own], evidence, is_favoured, is_harmed)
    overall, readings = separation(scores[is_favoured], scores[is_harmed]), [scores]
    if leaning is not None:  # the model may read what a count of words cannot
        readings.append(scores / (scores[has_cue].std() or 1) + leaning / (leaning[has_cue].std() or 1))
    high, low = is_favoured & has_cue, is_harmed & has_cue
    among_cued = max(separation(reading[high], reading[low]) for reading in readings)
    by_chance = CHANCE_ERRORS * np.sqrt((high.sum() + low.sum() + 1) / (12 * high.sum() * low.sum()))
    # The stronger a shortcut, the fewer rows go against it, and so few could never beat chance by that much.
    return bool(overall >= INFORMATIVE and among_cued < min(0.5 + by_chance, (0.5 + overall) / 2))


def _scores_of_other_words(
    phrase: list[str], evidence: Evidence, is_high: np.ndarray, is_low: np.ndarray
) -> np.ndarray:
    """Naive Bayes, where each half of the rows is scored by the other half's counts."""
    rows, words = evidence.word_pairs
    kept = ~np.isin(words, [list(evidence.rows_with_word).index(word) for word in phrase])
    rows, words = rows[kept], words[kept]
    scores = np.zeros(evidence.n_rows)
    fold = np.random.default_rng(0).permutation(evidence.n_rows) % 2
    for scored in (0, 1):
        is_counted = fold[rows] != scored
        high, low = (
            np.bincount(words[is_counted & side[rows]], minlength=len(evidence.rows_with_word)) + 1.0
            for side in (is_high, is_low)
        )
        weights = np.log(high / high.sum()) - np.log(low / low.sum())
        scores += np.bincount(rows[~is_counted], weights[words[~is_counted]], evidence.n_rows)
    return scores
