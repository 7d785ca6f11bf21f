"""What an audit measured, as the `shortcuts` entry of `results.json`."""

import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from hf_margctrl.metrics.folds import codes_of
from hf_margctrl.metrics.intervals import interval_of
from hf_margctrl.models.classifiers.base import Inputs
from hf_margctrl.results.records import Check, Confirmation, Discovery, EditedRow, EditTrial, Flips, Shortcut
from hf_margctrl.shortcuts.cues.base import Cue, Edit
from hf_margctrl.shortcuts.cues.columns import column_of
from hf_margctrl.shortcuts.harm import Harm
from hf_margctrl.shortcuts.measure import Measured, Scope, measure_cues
from hf_margctrl.shortcuts.naming import Namer
from hf_margctrl.shortcuts.predictor import Predicted, Predictor
from hf_margctrl.shortcuts.reliance import Flip, Reliance
from hf_margctrl.shortcuts.rules import MOST
from hf_margctrl.shortcuts.sample import Sample

MOST_EXAMPLES, MOST_EDITS_SHOWN, MOST_NAMED, MOST_QUESTIONS, ROWS_TO_LABEL = 6, 3, 4, 3, 40
QUESTION = "Is it known when the prediction is needed, and a fair reason? Only you can say."


def discover(sample: Sample, predictor: Predictor | None, scope: Scope, split: str) -> Discovery:
    """With no `predictor`, of the data alone."""
    started, rows = time.monotonic(), sample.rows_to_search(scope.seed)
    sample, predictor = sample.select(rows), predictor and predictor.select(rows)
    spent: list[float] = []
    measured, n_tried = measure_cues(sample, predictor and _timed(predictor, spent), scope)
    findings = [found for found in measured if not (found.reason or found.is_superseded)]
    questions = [found for found in findings if is_question(found, sample)]
    findings = [found for found in findings if not any(found is other for other in questions[MOST_QUESTIONS:])]
    # Every model has clusters that are merely hard, and they have no name to act on.
    weak = [
        found
        for found in measured
        if found.reason
        and not found.obstacle
        and (found.is_named or (found.is_harmful and found.cue.kind != "slice" and not is_question(found, sample)))
    ]
    records, measuring_ended = [described(found, sample, predictor) for found in findings], time.monotonic()
    _name_image_cues(findings, records, sample)
    return Discovery(
        split=split,
        tried=n_tried,
        tested=len(measured),
        found_on=sample.size,
        measured_on=sample.size,
        found=records,
        weak_spots=[described(found, sample, predictor) for found in weak],
        checks=[_as_check(found, sample) for found in measured if found.is_check],
        ignored_columns=list(sample.ignored),
        seconds={
            "finding": round(measuring_ended - started - sum(spent), 2),
            "confirming": round(sum(spent), 2),
            "naming": round(time.monotonic() - measuring_ended, 2),
        },
        lacks=sample.advisers.lacks,
    )


def is_question(found: Measured, sample: Sample) -> bool:
    """A table's model is meant to use its columns."""
    return not found.is_named and not sample.modality.columns and column_of(found.cue) in sample.input_columns


def named_cue(cue: Cue) -> dict[str, Any]:
    """The keys of a `NamedCue`."""
    return {
        "kind": cue.kind,
        "cue": cue.name,
        "name": cue.name,
        "word": cue.word,
        "spec": cue.spec,
        "rule": cue.to_json(),
    }


def described(found: Measured, sample: Sample, predictor: Predictor | None) -> Shortcut:
    """A cue that was not edited goes by its value that does most harm."""
    names = predictor or Predictor(sample.known_labels, sample.label_names)
    cue = found.harm.cue if found.harm and not found.reliance and not is_question(found, sample) else found.cue
    trials = [edit_trial(reliance) for reliance in found.reliance]
    record = Shortcut(
        **named_cue(cue),
        label=None,
        accuracy=None,
        interval=None,
        rest_accuracy=None,
        n=0,
        towards=None if found.towards is None else names.name_of(found.towards),
        p_value=found.p_value,
        examples=[],
        confirmation=Confirmation(**trials[0], reverse=trials[1] if trials[1:] else None) if trials else None,
        flip_rate=found.reliance[0].rate if trials else None,
        availability=found.availability.accuracy if found.availability else None,
        chance=found.availability.chance if found.availability else None,
        liking=found.liking,
        reason=found.reason,
        question=QUESTION if is_question(found, sample) else None,
        gives_class_away=bool(found.availability and found.availability.lead >= MOST),
    )
    if predictor and found.harm:
        record.update(_harm_keys(found.harm, sample, predictor.predictions))
    elif not predictor and found.availability:
        is_shown = found.availability.guesses == codes_of(sample.known_labels)
        is_shown &= True if found.towards is None else cue.holds(sample)
        record.examples = sample.row_ids(np.random.default_rng(0).permutation(np.flatnonzero(is_shown))[:MOST_EXAMPLES])
    if predictor and found.reliance and not found.reason:
        record.show(_edited_rows(found.reliance[0].flips, sample, predictor))
        if (sample.is_text and not (cue.replacements() or cue.is_spurious(sample))) or cue.kind == "part":
            record.worth_labelling = _worth_labelling(found.reliance, sample, predictor)
    return record


def edit_trial(reliance: Reliance) -> EditTrial:
    controlled = [flipped for stratum in reliance.strata for flipped in stratum.by_control]
    control = Flips(edit=reliance.edit.control_description, n=len(controlled), flipped=sum(controlled), interval=None)
    control.estimate = reliance.control_rate if controlled else None
    return EditTrial(**flips_of(reliance), control=control)


def _timed(predictor: Predictor, spent: list[float]) -> Predictor:
    def classify(rows: np.ndarray, inputs: list[Inputs]) -> Predicted:
        assert predictor.classify
        started, said = time.monotonic(), predictor.classify(rows, inputs)
        spent.append(time.monotonic() - started)
        return said

    return replace(predictor, classify=classify) if predictor.classify else predictor


def flips_of(reliance: Reliance) -> Flips:
    counts = {"n": reliance.n_edited, "flipped": len(reliance.flips)}
    return Flips.of(
        {"edit": reliance.edit.description, "interval": reliance.interval, "estimate": reliance.rate} | counts
    )


def _as_check(found: Measured, sample: Sample) -> Check:
    trial = edit_trial(found.reliance[0]) if found.reliance else None
    return Check(
        name=found.cue.name,
        spec=found.cue.spec,
        kind=found.cue.kind,
        flip_rate=found.reliance[0].rate if trial else None,
        passed=None if found.obstacle else found.reason is not None,
        trial=trial,
        availability=found.availability.accuracy if found.availability else None,
        liking=found.liking,
        note=found.obstacle,
        is_named=found.is_named,
        is_question=is_question(found, sample),
    )


def _harm_keys(harm: Harm, sample: Sample, predictions: np.ndarray) -> dict[str, Any]:
    in_class = sample.known_labels == harm.label
    cued, is_right = np.flatnonzero(in_class & harm.has_cue), predictions == harm.label
    moved = cued[predictions[cued] == harm.towards]
    return {
        "label": sample.label_names[harm.label],
        "n": len(cued),
        "accuracy": float(is_right[cued].mean()),
        "interval": interval_of(is_right[cued], None if sample.units is None else sample.units[cued]),
        "rest_accuracy": float(is_right[in_class & ~harm.has_cue].mean()),
        "counter_examples": harm.cue.name,
        # At random, since the most confident mistakes tend to be wrong labels.
        "examples": sample.row_ids(np.random.default_rng(0).permutation(moved if len(moved) else cued)[:MOST_EXAMPLES]),
    }


def _edited_rows(flips: Sequence[Flip], sample: Sample, predictor: Predictor) -> list[tuple[EditedRow, Inputs, Inputs]]:
    """Of the first few, the shortest, which are the quickest to compare."""
    assert predictor.classify
    flips = sorted(flips[: 4 * MOST_EDITS_SHOWN], key=lambda flip: len(str(flip.after)))[:MOST_EDITS_SHOWN]
    rows = np.array([flip.row for flip in flips])
    before = [flip.before or row for flip, row in zip(flips, sample.inputs(rows), strict=True)]
    after = [flip.after for flip in flips]
    confidence = predictor.classify(np.tile(rows, 2), before + after).confidence.reshape(2, -1).T.tolist()
    records = [
        EditedRow(row_id=row_id, predictions=list(map(predictor.name_of, flip.classes)), confidence=both)
        for row_id, flip, both in zip(sample.row_ids(rows), flips, confidence, strict=True)
    ]
    return list(zip(records, before, after, strict=True))


def _worth_labelling(reliance: Sequence[Reliance], sample: Sample, predictor: Predictor) -> list[dict[str, str]]:
    """Rows whose prediction the cue decides, from each edit in turn. Where real ones have no label yet, those."""

    def row_of(flip: Flip, edit: Edit) -> dict[str, str]:
        is_real = sample.labels is None and edit.effect == "removes"
        row, said = (sample.texts[flip.row], flip.classes[0]) if is_real else (flip.after, flip.classes[1])
        return dict(zip(sample.input_names, row.values(), strict=True)) | {"model_guess": predictor.name_of(said)}

    by_edit = ([row_of(flip, found.edit) for flip in found.flips] for found in reliance)
    return list(filter(None, chain.from_iterable(zip_longest(*by_edit))))[:ROWS_TO_LABEL]


def _name_image_cues(findings: Sequence[Measured], records: Sequence[Shortcut], sample: Sample) -> None:
    pictured = [
        (found.harm, record)
        for found, record in zip(findings, records, strict=True)
        if found.harm and record.kind in ("slice", "cue")
    ]
    if pictured and (namer := Namer.of(sample)):
        for harm, record in pictured[:MOST_NAMED]:
            in_class = sample.known_labels == harm.label
            record.call(namer.name(np.flatnonzero(in_class & harm.has_cue), np.flatnonzero(in_class & ~harm.has_cue)))
