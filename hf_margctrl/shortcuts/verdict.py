"""Whether a cure worked: accuracy on the real rows, then harm and reliance, before and after."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from hf_margctrl.metrics.folds import sample_rows
from hf_margctrl.metrics.groups import GroupKey, Groups
from hf_margctrl.metrics.intervals import Z_95
from hf_margctrl.metrics.paired import worst_group_difference
from hf_margctrl.results.predictions import SplitPredictions
from hf_margctrl.results.records import Difference, OutcomeName, RelianceChange, Verdict
from hf_margctrl.results.verdict_text import verdict_text
from hf_margctrl.shortcuts.availability import n_independent
from hf_margctrl.shortcuts.cues.base import Cue
from hf_margctrl.shortcuts.cures import donors_of, randomised
from hf_margctrl.shortcuts.findings import flips_of, named_cue
from hf_margctrl.shortcuts.predictor import Predictor
from hf_margctrl.shortcuts.reliance import reliance_on
from hf_margctrl.shortcuts.rules import DECISIVE_EFFECT, MOST, PRECISION, ROWS_FOR_A_GROUP, WIDEST_INTERVAL
from hf_margctrl.shortcuts.sample import MOST_ROWS, Sample
from hf_margctrl.shortcuts.trials import ScoredGroups

CUE_COLUMN = "shortcut"
MOST_CLASSES_SHOWN, EXAMPLES_OF_EACH, MOST_CUES_MEASURED = 3, 6, 4
MOST_TEXTS_EDITED, MOST_FILES_EDITED = 600, 150


@dataclass(frozen=True)
class Contender:
    """One of the two models, on the same rows and at its own thresholds."""

    rows: SplitPredictions
    predictor: Predictor


@dataclass(frozen=True, kw_only=True)
class Case:
    chosen: Contender
    other: Contender
    reference: Literal["erm", "given"]
    is_unchanged: bool
    split: str
    sample: Sample
    cues: Sequence[Cue] = ()  # that were trained out
    removed: Sequence[Cue] = ()  # those of their pieces that the chosen model cannot read
    is_against: np.ndarray | None = None  # which rows are counter-examples, where that can be told
    is_guessed: bool = False  # that, by a model
    on_added_rows: tuple[np.ndarray, np.ndarray] | None = None  # which are right, before and after
    is_labelled: bool = True
    train_sizes: Mapping[GroupKey, int] | None = None
    seed: int = 0


def verdict_on(case: Case) -> Verdict:
    after, before = case.chosen.rows, case.other.rows
    verdict = Verdict.of(
        {"split": case.split, "reference": case.reference, "is_unchanged": case.is_unchanged, "groups": "classes"}
        | {"n": len(after.labels), "changed": float((after.predictions != before.predictions).mean())}
        | dict.fromkeys(("chosen", "erm", "difference", "accuracy_change", "on_edited_rows"))
        | {"reliance": [] if case.is_unchanged else _reliance(case)}
    )
    if case.is_labelled:
        verdict.update(_harm(case))
        verdict.on_edited_rows = None if case.is_unchanged else _on_edited_rows(case)
    if case.on_added_rows:
        verdict.on_counter_examples = _paired(*case.on_added_rows, np.zeros(len(case.on_added_rows[0]), dtype=int))
        verdict.has_too_few |= verdict.groups == "classes"
    verdict.outcome, verdict.rests_on = _outcome(verdict)
    verdict.text = verdict_text(verdict)
    return verdict


def _outcome(verdict: Verdict) -> tuple[OutcomeName, str | None]:
    """Real counter-examples decide where there are enough. On biased rows alone, a cure shows only its price."""
    if verdict.is_unchanged:
        return "erm" if verdict.reference == "erm" else "indistinguishable", None
    harm = verdict.difference if verdict.groups != "classes" or not (verdict.reliance or verdict.has_too_few) else None
    harm = harm if harm and np.ptp(harm.interval) <= WIDEST_INTERVAL else None
    edited = verdict.on_edited_rows
    edited = edited if edited and np.ptp(edited.interval) <= WIDEST_INTERVAL else None
    if harm and harm.outcome == "worse":
        return "worse", "groups"
    if verdict.split == "validation":  # these rows chose the model
        return "indistinguishable", None
    if harm and harm.outcome == "better":
        return "better", "groups"
    if edited and edited.outcome == "worse":
        return "worse", "edits"
    added = verdict.on_counter_examples
    if added and np.ptp(added.interval) <= WIDEST_INTERVAL and added.outcome == "better" and added["after"] > MOST:
        return "better", "counter-examples"
    keeps_the_rest = edited.value > -PRECISION if edited else verdict.changed <= DECISIVE_EFFECT
    if keeps_the_rest and any(change.has_fallen for change in verdict.reliance):
        return "better", "edits"
    return "indistinguishable", None


def _harm(case: Case) -> dict[str, Any]:
    """By the user's groups, else by the counter-examples, else by class. Groups too small to measure are set aside."""
    after, before, labels = case.chosen.rows, case.other.rows, case.chosen.rows.labels
    kind: Literal["given", "model-labelled", "classes"] = "given" if after.group_columns else "classes"
    difference, n_small, examples = None, 0, []
    if after.group_columns and (attributes := after.attributes()) and len(attributes.rows):
        groups = Groups.of(labels, attributes)
        if np.ptp((difference := after.difference_from(before)).interval) > WIDEST_INTERVAL:
            is_large = (groups.sizes >= ROWS_FOR_A_GROUP)[groups.numbers]
            n_small = int((groups.sizes < ROWS_FOR_A_GROUP).sum())
            difference = _difference(case, Groups(groups.rows[is_large], groups.groups[is_large], len(labels)))
    elif case.is_against is not None:
        difference = _difference(case, ScoredGroups.of_sides(labels, case.is_against))
        if difference:
            kind, names = "model-labelled" if case.is_guessed else "given", np.array(["usual", "unusual"])
            columns = {CUE_COLUMN: pa.array(names[case.is_against.astype(int)])}
            after, before = (
                replace(rows, group_columns=columns, group_mode="intersection") for rows in (after, before)
            )
            examples = _examples(after, case.is_against) if case.is_guessed else []
    sizes = case.train_sizes if case.chosen.rows.group_columns else None
    chosen, other = after.summary(sizes), before.summary(sizes)
    is_unmeasured = difference is None and (case.is_against is not None or bool(after.group_columns))
    classes = [replace(rows, group_columns={}) for rows in (after, before)]
    return {
        "chosen": chosen,
        "erm": other,
        "accuracy_change": chosen.accuracy - other.accuracy,
        "groups": kind if difference else "classes",
        "difference": difference or classes[0].difference_from(classes[1]),
        "has_too_few": is_unmeasured,
        "n_small_groups": n_small,
        "examples": examples,
    }


def _difference(case: Case, groups: Groups | None) -> Difference | None:
    """In the worst of these groups. None where they are too small to say."""
    if not groups or not len(groups.rows):
        return None
    after, before = (side.rows.predictions == side.rows.labels for side in (case.chosen, case.other))
    units = case.chosen.rows.units
    found = worst_group_difference(
        correct=after[groups.rows],
        reference_correct=before[groups.rows],
        labels=groups.numbers,
        attributes=None,
        units=None if units is None else units[groups.rows],
    )
    old, new = float(groups.means(before).min()), float(groups.means(after).min())
    difference = Difference(value=found.value, interval=list(found.interval), before=old, after=new)
    return difference if np.ptp(found.interval) <= WIDEST_INTERVAL else None


def _reliance(case: Case) -> list[RelianceChange]:
    """Under edits of these rows, with these rows as donors, which training has not seen."""
    changes = []
    for cue in case.cues[:MOST_CUES_MEASURED]:
        before, after = (
            reliance_on(cue, case.sample, side.predictor, case.seed + 1, is_check=True)
            for side in (case.other, case.chosen)
        )
        if before and after:
            old, new = flips_of(before[0]), flips_of(after[0])
            (low, high), (new_low, new_high) = before[0].interval, after[0].interval
            if not new.flipped and set(cue.pieces()) <= set(case.removed):
                new_high = 0.0  # no luck of the sample
            fall, slack = old.rate - new.rate, np.hypot(old.rate - low, new_high - new.rate)
            is_measured = max(high - low, new_high - new_low) <= WIDEST_INTERVAL
            has_fallen = bool(is_measured and fall > max(slack, cue.least_effect))
            changes.append(RelianceChange(**named_cue(cue), before=old, after=new, has_fallen=has_fallen))
    return changes


def _on_edited_rows(case: Case) -> Difference | None:
    """The change in class-balanced accuracy, once the cues are randomised and so tell nothing."""
    sample, classifiers = case.sample, [side.predictor.classify for side in (case.other, case.chosen)]
    cues = (
        [piece for cue in case.cues for piece in cue.pieces() if piece.can_be_moved(sample)] if all(classifiers) else []
    )
    if not cues:
        return None
    most = MOST_FILES_EDITED if sample.modality.suffixes else MOST_TEXTS_EDITED if sample.is_text else MOST_ROWS
    rows = sample_rows(sample.known_labels, most)
    inputs = randomised(cues, sample, rows, donors_of(cues, sample, len(rows), np.random.default_rng(case.seed + 1)))
    labels = sample.known_labels[rows]
    before, after = (classify(rows, inputs).classes == labels for classify in classifiers if classify)
    return _paired(before, after, labels, len(rows) / n_independent(sample.select(rows)))


def _paired(before: np.ndarray, after: np.ndarray, labels: np.ndarray, rows_a_unit: float = 1.0) -> Difference:
    """The change in the mean accuracy of the classes."""
    classes = ScoredGroups.of_classes(labels)
    old, new = float(classes.means(before).mean()), float(classes.means(after).mean())
    error = np.sqrt(rows_a_unit) * np.linalg.norm(classes.errors_of_change(before, after)) / len(classes.sizes)
    return Difference(
        value=new - old, interval=[float(new - old + side * Z_95 * error) for side in (-1, 1)], before=old, after=new
    )


def _examples(rows: SplitPredictions, is_against: np.ndarray) -> list[dict[str, Any]]:
    """A few rows of each inferred group, since only looking at them tells what the cue is."""
    order, examples = np.random.default_rng(0).permutation(len(rows.labels)), []
    for label, side in product(np.unique(rows.labels)[:MOST_CLASSES_SHOWN], (False, True)):
        if len(chosen := order[(rows.labels[order] == label) & (is_against[order] == side)][:EXAMPLES_OF_EACH]):
            group = f"{rows.label_names[label]}, {CUE_COLUMN}={'unusual' if side else 'usual'}"
            examples.append({"group": group, "row_ids": rows.row_ids.take(chosen).to_pylist()})
    return examples
