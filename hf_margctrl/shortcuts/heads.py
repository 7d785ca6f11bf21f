"""Fitting one linear head on a pool. With a given head, the penalty is on the distance from it."""

from collections.abc import Callable, Sequence

import numpy as np

from hf_margctrl.losses.configured import ConfiguredLoss
from hf_margctrl.methods.margin import SDConfig
from hf_margctrl.metrics.logits import log_probabilities
from hf_margctrl.metrics.odds import log_odds_from
from hf_margctrl.metrics.sides import log_odds_of_sides
from hf_margctrl.models.linear.probes import Fit
from hf_margctrl.shortcuts.attributes import Attribute
from hf_margctrl.shortcuts.cues.base import Cue
from hf_margctrl.shortcuts.cures import weights_with_added_rows
from hf_margctrl.shortcuts.pool import Pool
from hf_margctrl.shortcuts.problem import ADDED, VALIDATION
from hf_margctrl.shortcuts.trials import Cure, Setting, Trial

GIVEN = "The model as it was given"
LEANING = 10  # rows of each class, by which a split's own odds are drawn to those of all the rows
# A cured head rests on the counter-examples. Its first penalty is this, times the features' variance, over their
# number.
FIRST_PENALTY = 0.039
IsLate = Callable[[], bool] | None


def fit_head(pool: Pool, setting: Setting, is_late: IsLate = None) -> Trial:
    fit = _from_the_given(pool.probes.fit(*_terms(pool, setting), is_late), pool, setting.kept)
    balanced = ", class-balanced" * (not pool.problem.sample.is_pairs)
    title = "SD" + balanced if setting.loss == "sd" else title_of(setting, pool) or "ERM" + balanced * setting.balanced
    is_plain = setting.loss == "erm" and not setting.cure
    name = f"{title}, head with L2 {setting.penalty:g}" + f", from {setting.kept:g} of the given one" * (
        setting.kept < 1
    )
    return Trial.of(name, pool, setting, fit.held_out, is_reference=is_plain, fit=fit)


def given_head(pool: Pool) -> Trial:
    """With nothing changed but what the model reads."""
    name = GIVEN + f", without {_nouns(pool.removed)}" * bool(pool.removed)
    return Trial.of(name, pool, Setting(np.inf, Cure(pool.cues)), pool.given_logits, is_reference=not pool.removed)


def final_head(trial: Trial, is_late: IsLate) -> np.ndarray:
    """Where trials were fitted on a sample, it now gets all the rows."""
    pool, given = trial.pool, trial.pool.problem.given_head
    start = None if given is None else trial.setting.kept * given
    assert trial.fit
    if not pool.probes.is_sampled:
        return trial.fit.head
    change = trial.fit.head if start is None else trial.fit.head - start
    head = pool.probes.fit_on_all_rows(change, *_terms(pool, trial.setting), is_late)
    return head if start is None else start + head[_nearest_seen_classes(pool)]


def head_on_training_rows(trial: Trial) -> np.ndarray:
    """For a whole model to start from, which the validation rows can still judge."""
    penalty, log_odds, weights, loss = _terms(trial.pool, trial.setting)
    return trial.pool.probes.fit(penalty, log_odds, weights * (trial.pool.roles != VALIDATION), loss).head


def first_setting(cure: Cure, pool: Pool) -> Setting:
    counts = [int(attribute.is_against.sum()) for attribute in cure.adjusted]
    counts += [int((pool.roles == ADDED).sum())] * cure.adds_rows
    n_copied = int(pool.is_against.sum())
    n_against = min(counts, default=n_copied or len(pool.origins) // 2) + n_copied * (pool.is_lossy and bool(counts))
    penalty = FIRST_PENALTY * pool.probes.total_variance / min(pool.problem.n_classes - 1, 4) / max(n_against, 1)
    rows = "both" if pool.is_lossy and cure.adjusted else "copies" if pool.copies else "real"
    return Setting(rounded(min(penalty, 1.0)), cure, rows=rows)  # type: ignore[arg-type]


def title_of(setting: Setting, pool: Pool) -> str:
    """It holds no word of the rows, since it is published."""
    cure, parts = setting.cure, []
    parts += [f"{_nouns(pool.removed)} removed"] * bool(pool.removed)
    parts += [f"{_nouns(pool.randomised)} randomised" + " in copies" * (setting.rows == "both")] * (
        setting.rows != "real"
    )
    adjusted = " and ".join(attribute.title for attribute in cure.adjusted)
    parts += [f"logit adjustment at strength {setting.strength:g} for {adjusted}"] * bool(adjusted)
    title = "; ".join(parts + ["counter-examples added"] * cure.adds_rows)
    return title[:1].upper() + title[1:]


def row_weights(pool: Pool, setting: Setting) -> np.ndarray:
    is_added = pool.roles == ADDED
    weights = (((pool.is_copy == (setting.rows == "copies")) | (setting.rows == "both")) & ~is_added).astype(float)
    return weights_with_added_rows(pool.labels, weights, is_added) if setting.cure.adds_rows else weights


def values_in(pool: Pool, attribute: Attribute) -> np.ndarray:
    """A lossy copy has lost its surroundings, and with them whatever its row's value told."""
    values = attribute.values[pool.origins]
    return np.where(pool.is_copy & pool.is_lossy, values.max() + 1, values)


def rounded(penalty: float) -> float:
    return float(f"{penalty:.2g}")


def _terms(pool: Pool, setting: Setting) -> tuple[float, np.ndarray | None, np.ndarray, ConfiguredLoss | None]:
    """The penalty, the log-odds, the rows' weights and the margin loss."""
    problem, weights = pool.problem, row_weights(pool, setting)
    if setting.loss == "sd":  # offsets would use up the small margins that this loss allows
        return setting.penalty, None, weights / np.bincount(pool.labels)[pool.labels], ConfiguredLoss(SDConfig(), None)
    log_odds = None
    if problem.sample.is_pairs:
        for attribute in setting.cure.adjusted:
            told = setting.strength * log_odds_of_sides(attribute.names)[pool.origins]
            log_odds = told if log_odds is None else log_odds + told
    elif setting.balanced and problem.is_labelled:
        known = pool.labels, 2 * (pool.roles == VALIDATION) + pool.is_copy, problem.n_classes
        # What separate cues tell of the class is added up, since few rows go against two at once.
        log_odds = prior = log_odds_from(np.zeros_like(pool.labels), *known, weights=weights)
        for attribute in setting.cure.adjusted:
            if attribute.log_odds is None:
                told = log_odds_from(values_in(pool, attribute), *known, setting.strength, LEANING, weights) - prior
            else:
                told = setting.strength * attribute.log_odds[pool.origins]
            log_odds = log_odds + told
    if problem.is_repair:
        log_odds = setting.kept * pool.given_logits + (0 if log_odds is None else log_odds)
    return setting.penalty, log_odds, weights, None


def _from_the_given(fit: Fit, pool: Pool, kept: float) -> Fit:
    if (start := pool.problem.given_head) is None:
        return fit
    moves_with = _nearest_seen_classes(pool)
    return Fit(
        kept * start + fit.head[moves_with],
        kept * start + fit.fold_heads[:, moves_with],
        kept * pool.given_logits + fit.held_out[:, moves_with],
    )


def _nearest_seen_classes(pool: Pool) -> np.ndarray:
    """Each class itself or, if no row has it, the one most often taken for it. Moving together keeps their boundary."""
    if pool.problem.sample.is_pairs:
        return np.arange(2)
    seen, probabilities = np.unique(pool.labels), np.exp(log_probabilities(pool.given_logits))
    nearest = seen[np.argmax([probabilities[pool.labels == label].mean(axis=0) for label in seen], axis=0)]
    nearest[seen] = seen
    return nearest


def _nouns(cues: Sequence[Cue]) -> str:
    return " and ".join(dict.fromkeys(cue.title for cue in cues))
