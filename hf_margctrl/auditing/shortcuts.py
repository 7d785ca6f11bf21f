"""Finding and confirming a classifier's shortcuts, as the `shortcuts` entry of `results.json`."""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hf_margctrl.auditing.advisers import Advisers
from hf_margctrl.auditing.classifiers import Inputs
from hf_margctrl.auditing.confirm import NO_EFFECT, Confirmer, proof_by, refutes
from hf_margctrl.auditing.data import SearchedData
from hf_margctrl.auditing.labels import LabelMatch
from hf_margctrl.auditing.meaning import MEANS_THE_CLASS, Meanings
from hf_margctrl.auditing.named import cue_values
from hf_margctrl.auditing.reading import read_evidence, rows_to_search
from hf_margctrl.auditing.search import KINDS, UNPROVEN, Finding, search
from hf_margctrl.cues import Cue
from hf_margctrl.data.examples import ExampleOf
from hf_margctrl.metrics.intervals import interval_of
from hf_margctrl.results.predictions import SplitPredictions
from hf_margctrl.results.records import Confirmation, Discovery, Shortcut
from hf_margctrl.settings.data import NO_MODEL

MOST_EXAMPLES, MOST_NAMED = 6, 4


@dataclass(kw_only=True)
class Audited:
    """One split's predictions, from a model or a table, and all else that a search can draw on."""

    split: str
    rows: SplitPredictions
    data: SearchedData
    match: LabelMatch | None = None
    example_of: ExampleOf | None = None
    features_of: Callable[[str], np.ndarray | None] = lambda split: None
    # The classes of some of the split's rows, given other inputs. With several labels, the log-odds of each.
    classify: Callable[[np.ndarray, list[Inputs]], np.ndarray] | None = None
    cell_rows: np.ndarray | None = None  # with several labels, the row of `data` behind each entry of `rows`

    def rows_behind(self, entries: np.ndarray) -> np.ndarray:
        return entries if self.cell_rows is None else self.cell_rows[entries]

    def values_of(self, cue: Cue) -> np.ndarray:
        return cue_values(self.data, cue, self.split, lambda _, split: self.features_of(split))[
            self.rows_behind(np.arange(len(self.rows.labels)))
        ]


def discover(
    audited: Audited,
    *,
    kinds: Collection[str] = KINDS,
    named: Sequence[Cue] = (),
    honest: Sequence[Cue] = (),
    confirm: bool = True,
    seed: int = 0,
    advisers: Advisers | None = None,
    n_searches: int = 1,
    most: int | None = None,
) -> Discovery:
    """Search among cues of these `kinds`, but none that is `honest`, and test those that are `named` in any case."""
    started, data, split, scored = time.monotonic(), audited.data, audited.split, audited.rows
    rows, read = rows_to_search(data, split, scored.labels, seed), {*kinds, *(cue.kind for cue in named)}
    wants_features = "slice" in read and "slice" in data.modality.cue_kinds
    evidence = read_evidence(data, split, rows, audited.features_of(split) if wants_features else None, read)
    labels, predictions = scored.labels[rows], scored.predictions[rows]
    logits = None if scored.logits is None else scored.logits[rows]
    spared = [audited.values_of(cue)[rows] for cue in honest]
    advisers = advisers or Advisers(NO_MODEL, NO_MODEL)
    # Stored predictions are searched in a moment, and do not wait for a model unless there is something to judge.
    vectors = advisers.word_vectors if audited.classify else None
    options: dict[str, Any] = {"kinds": kinds, "seed": seed, "named": named, "honest": spared, "word_vectors": vectors}
    units = None if scored.units is None else scored.units[rows]
    outcome = search(evidence, labels, predictions, logits, **options, units=units, n_searches=n_searches)
    meanings = Meanings(advisers.chances, evidence, labels, scored.label_names)
    findings = [
        _judged(finding, meanings)
        for rank, finding in enumerate(outcome.findings)
        if rank < (most or np.inf) or finding.is_named
    ]
    searching_ended = time.monotonic()
    edits: list[Confirmation | None] = [None] * len(findings)
    if confirm and (classify := audited.classify):
        edits = Confirmer(
            classify=lambda chosen, inputs: classify(rows[chosen], inputs),
            inputs_of=lambda chosen: data.take(split, rows[chosen], data.inputs),
            evidence=evidence,
            labels=labels,
            predictions=predictions,
            is_held_out=outcome.is_held_out,
            generator=np.random.default_rng(seed),
        ).confirm(findings)
    confirming_ended = time.monotonic()
    items = [
        (finding, item)
        for finding, edited in zip(findings, edits, strict=True)
        if (item := _describe(finding, edited, scored, rows, outcome.is_held_out)).reason != UNPROVEN
        or finding.is_named
    ]
    pictured = [(finding, item) for finding, item in items if not item.reason and item.kind in ("slice", "cue")]
    if pictured and (namer := advisers.namer(data, split)):
        for finding, item in pictured[:MOST_NAMED]:
            in_class = labels == finding.label
            item.call(namer.name(rows[in_class & finding.has_cue], rows[in_class & ~finding.has_cue]))
    return Discovery(
        split=split,
        tried=outcome.n_tried,
        tested=outcome.n_tested,
        found_on=int((~outcome.is_held_out).sum()),
        measured_on=int(outcome.is_held_out.sum()),
        found=[item for _, item in items if not item.reason],
        weak_spots=[item for _, item in items if item.reason],
        ignored_columns=data.ignored,
        seconds={
            "finding": round(searching_ended - started, 2),
            "confirming": round(confirming_ended - searching_ended, 2),
            "naming": round(time.monotonic() - confirming_ended, 2),
        },
        lacks=advisers.lacks,
    )


def _judged(finding: Finding, meanings: Meanings) -> Finding:
    is_open = not finding.is_named and finding.rival in (None, UNPROVEN)
    is_evidence = is_open and meanings.is_evidence(finding.cue, finding.towards, finding.label)
    return replace(finding, rival=MEANS_THE_CLASS) if is_evidence else finding


def _describe(
    finding: Finding, edited: Confirmation | None, scored: SplitPredictions, rows: np.ndarray, is_held_out: np.ndarray
) -> Shortcut:
    in_class = is_held_out & (scored.labels[rows] == finding.label)
    cued, rest = rows[in_class & finding.has_cue], rows[in_class & ~finding.has_cue]
    n_right = (scored.predictions[cued] == finding.label).sum()
    pushed = cued[scored.predictions[cued] == finding.towards]
    # At random, since the most confident mistakes tend to be wrong labels.
    examples = np.random.default_rng(0).permutation(pushed if len(pushed) else cued)[:MOST_EXAMPLES]
    p_value, reason = finding.p_value, finding.rival
    if edited and reason is None and refutes(edited):
        reason = NO_EFFECT
    elif edited and reason == UNPROVEN and (by_edits := proof_by(edited)) is not None:
        p_value, reason = by_edits, None
    return Shortcut(
        **Shortcut.keys_for(finding.cue),
        label=scored.label_names[finding.label],
        towards=scored.label_names[finding.towards],
        n=len(cued),
        accuracy=float(n_right / len(cued)),
        interval=interval_of(
            scored.predictions[cued] == finding.label, None if scored.units is None else scored.units[cued]
        ),
        rest_accuracy=float((scored.predictions[rest] == finding.label).mean()),
        p_value=p_value,
        examples=scored.row_ids.take(examples).to_pylist(),
        confirmation=edited,
        reason=reason,
        gives_class_away=finding.is_telling,
    )
