"""Finding and confirming a classifier's shortcuts, as the `shortcuts` entry of `results.json`."""

import logging
import time
from collections.abc import Collection
from typing import Any

import numpy as np

from hf_margctrl.auditing.confirm import NO_EFFECT, Classifier, Confirmer, classifier_for, refutes
from hf_margctrl.auditing.data import SearchedData, data_of_task
from hf_margctrl.auditing.reading import read_evidence, rows_to_search
from hf_margctrl.auditing.search import KINDS, Finding, search
from hf_margctrl.cues.evidence import Cue
from hf_margctrl.cues.words import WordCue
from hf_margctrl.data.task import Task
from hf_margctrl.metrics.intervals import wilson_interval
from hf_margctrl.report.terminal import printable
from hf_margctrl.results.stored import SplitPredictions

logger = logging.getLogger(__name__)

MOST_EXAMPLES = 6


def find_shortcuts(
    task: Task,
    split: str,
    predictions: SplitPredictions,
    features: np.ndarray | None = None,
    model: Any = None,
    processor: Any = None,
    *,
    max_length: int | None = None,
) -> dict[str, Any]:
    """The entry for a finished training run, which this never fails.

    `features` are what enters the head, in the split's order; they are not needed for text. With the whole `model`
    and its `processor`, words and colours are also confirmed.
    """
    try:
        classify = None if model is None else classifier_for(task, model, processor, max_length)
        return discover(data_of_task(task), split, predictions, features, classify)[0]
    except Exception as error:
        logger.warning("The search for shortcuts failed (%s). Try `hf-margctrl audit`.", printable(repr(error)))
        counts = dict.fromkeys(("tried", "tested", "found_on", "measured_on"), 0)
        return {
            "split": split,
            **counts,
            "found": [],
            "weak_spots": [],
            "ignored_columns": [],
            "failed": type(error).__name__,
        }


def discover(
    data: SearchedData,
    split: str,
    scored: SplitPredictions,
    features: np.ndarray | None = None,
    classify: Classifier | None = None,
    *,
    kinds: Collection[str] = KINDS,
    seed: int = 0,
) -> tuple[dict[str, Any], list[Cue]]:
    """The entry, and the cue behind each item of its `found`."""
    started = time.monotonic()
    rows = rows_to_search(data, split, scored.labels, seed)
    evidence = read_evidence(data, split, rows, features, kinds)
    labels, predictions = scored.labels[rows], scored.predictions[rows]
    logits = None if scored.logits is None else scored.logits[rows]
    outcome = search(evidence, labels, predictions, logits, kinds=kinds, seed=seed)
    items = [_describe(finding, scored, rows, outcome.is_held_out) for finding in outcome.findings]
    searching_ended = time.monotonic()
    if classify:
        confirmer = Confirmer(
            classify=classify,
            inputs_of=lambda chosen: data.take(split, rows[chosen], data.inputs),
            evidence=evidence,
            labels=labels,
            predictions=predictions,
            is_held_out=outcome.is_held_out,
            generator=np.random.default_rng(seed),
        )
        for item, edited in zip(items, confirmer.confirm(outcome.findings), strict=True):
            if edited:
                item |= {"confirmation": edited, "reason": NO_EFFECT if refutes(edited) else None}
    entry = {
        "split": split,
        "tried": outcome.n_tried,
        "tested": outcome.n_tested,
        "found_on": int((~outcome.is_held_out).sum()),
        "measured_on": int(outcome.is_held_out.sum()),
        "found": [item for item in items if not item["reason"]],
        "weak_spots": [item for item in items if item["reason"]],
        "ignored_columns": data.ignored,
        "seconds": {
            "finding": round(searching_ended - started, 2),
            "confirming": round(time.monotonic() - searching_ended, 2),
        },
    }
    return entry, [finding.cue for finding, item in zip(outcome.findings, items, strict=True) if not item["reason"]]


def _describe(finding: Finding, scored: SplitPredictions, rows: np.ndarray, is_held_out: np.ndarray) -> dict[str, Any]:
    cue, in_class = finding.cue, is_held_out & (scored.labels[rows] == finding.label)
    cued, rest = rows[in_class & finding.has_cue], rows[in_class & ~finding.has_cue]
    n_right = (scored.predictions[cued] == finding.label).sum()
    pushed = cued[scored.predictions[cued] == finding.towards]
    # At random, since the most confident mistakes tend to be wrong labels.
    examples = np.random.default_rng(0).permutation(pushed)[:MOST_EXAMPLES]
    return {
        "kind": cue.kind,
        "cue": cue.name,
        "label": scored.label_names[finding.label],
        "towards": scored.label_names[finding.towards],
        "n": len(cued),
        "accuracy": float(n_right / len(cued)),
        "interval": [float(end) for end in wilson_interval(n_right, np.array(len(cued)))],
        "rest_accuracy": float((scored.predictions[rest] == finding.label).mean()),
        "p_value": finding.p_value,
        "word": cue.word if isinstance(cue, WordCue) else None,
        "examples": scored.row_ids.take(examples).to_pylist(),
        "confirmation": None,
        "reason": finding.rival,
    }
