"""The rows and the groups on which a finished search gets its verdict."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import pyarrow as pa

from hf_margctrl.auditing.named import group_columns_for
from hf_margctrl.cues.concepts import ConceptCue
from hf_margctrl.cues.cue import UNKNOWN
from hf_margctrl.cues.slices import SliceCue
from hf_margctrl.data.batches import Rows
from hf_margctrl.metrics.folds import codes_of
from hf_margctrl.repairing.choice import ROWS_FOR_A_GROUP
from hf_margctrl.repairing.leads import Marked
from hf_margctrl.repairing.parts import coherent_parts
from hf_margctrl.repairing.search import CUE_COLUMN, Search
from hf_margctrl.repairing.verdict import verdict_on
from hf_margctrl.results.predictions import SplitPredictions
from hf_margctrl.results.records import Verdict


def judge(search: Search, rows: Rows | None, chosen: SplitPredictions) -> Verdict:
    """`chosen` has the predictions for `rows`. None means the validation rows, each predicted when it was held out."""
    decision, trainer, leads = search.decision, search.trainer, search.leads
    is_unchanged, split = decision.chosen is decision.erm, "validation" if rows is None else "test"

    def against(rows: Rows, ours: SplitPredictions) -> SplitPredictions:
        if is_unchanged:
            return ours
        with search.using(search.reference):
            logits = trainer.logits(rows)
        return replace(ours, predictions=logits.argmax(axis=1), logits=logits)

    if rows is None:
        rows = search.pool.validation.rows
        chosen, other = (
            replace(chosen, predictions=search.on_validation(trial), logits=None)
            for trial in (decision.chosen, decision.erm)
        )
    else:
        other = against(rows, chosen)
    on_own_rows = other

    groups: Literal["given", "model-labelled", "classes"] = "given" if chosen.group_columns else "classes"
    sizes, unedited, parts = trainer.train_sizes() if chosen.group_columns else None, None, None
    suspects = [search.heads.suspects[cue] for cue in search.shortcuts]
    if suspects and not chosen.group_columns:
        marked, numbers = leads.splits.get(split, Marked(rows)), [lead for one in suspects for lead in one.leads]
        if marked.dealt and 0 in search.shortcuts and not _has_every_group(marked, suspects[0].leads):
            unedited, marked = (_accuracy(other), _accuracy(chosen)), marked.dealt
            logits = trainer.logits(marked.rows)
            chosen = replace(chosen, predictions=logits.argmax(axis=1), logits=logits)
            other = against(marked.rows, chosen)
        cues, values = [leads.cues[lead] for lead in numbers], {lead: marked.values[lead] for lead in numbers}
        rules = [suspect.mixture for suspect in suspects if suspect.mixture]
        gaps = {lead: own for one in suspects for lead, own in one.completions.items() if UNKNOWN in values[lead]}
        is_guessed = bool(rules or gaps) or any(isinstance(cue, SliceCue | ConceptCue) for cue in cues)
        groups, inferred = "model-labelled" if is_guessed else "given", {}
        if is_guessed:
            points = _points(search, marked.rows)
            values |= {lead: completion.of(values[lead], points) for lead, completion in gaps.items()}
            for number, rule in enumerate(rules, 1):
                agrees = rule.favoured[rows.known_labels, rule.values_of(points)]
                inferred[CUE_COLUMN + f" {number}" * (number > 1)] = pa.array(np.where(agrees, "usual", "unusual"))
            parts = None if is_unchanged else coherent_parts(points, rows.known_labels, trainer.args.seed)
        columns = inferred | group_columns_for(cues, list(values.values()))
        chosen, other = (replace(one, group_columns=columns, group_mode="intersection") for one in (chosen, other))

    reference: Literal["erm", "given"] = "given" if leads.repairs else "erm"
    outcome = {"split": split, "groups": groups, "train_sizes": sizes, "unedited": unedited, "parts": parts}
    verdict = verdict_on(chosen, other, reference=reference, is_unchanged=is_unchanged, **outcome)  # type: ignore[arg-type]
    if not is_unchanged:
        search.reference_mistakes = _worst_mistakes(on_own_rows if unedited else other)
    verdict.trained_out, verdict.suspects = search.findings.trained_out(), []
    verdict.add_suspects(search.findings.suspects())
    return verdict


def _worst_mistakes(rows: SplitPredictions) -> np.ndarray:
    attributes, is_wrong = rows.attributes(), rows.predictions != rows.labels
    groups = codes_of(rows.labels, attributes.disjoint().members) if attributes else codes_of(rows.labels)
    worst = np.argmax(np.bincount(groups, is_wrong) / np.bincount(groups))
    return np.random.default_rng(0).permutation(np.flatnonzero(is_wrong & (groups == worst)))


def _points(search: Search, rows: Rows) -> np.ndarray:
    return search.heads.probes.components(search.initial_features(rows))


def _has_every_group(marked: Marked, leads: Sequence[int]) -> bool:
    labels, values = marked.rows.known_labels, codes_of(*(marked.values[lead] for lead in leads))
    sizes = np.bincount(codes_of(labels, values))
    return len(sizes) == len(np.unique(labels)) * max(values.max() + 1, 2) and sizes.min() >= ROWS_FOR_A_GROUP


def _accuracy(rows: SplitPredictions) -> float:
    return float((rows.predictions == rows.labels).mean())
