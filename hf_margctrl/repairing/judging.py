"""The rows and the groups on which a finished search gets its verdict."""

from dataclasses import replace
from typing import Literal

import numpy as np
import pyarrow as pa

from hf_margctrl.auditing.named import group_columns_for
from hf_margctrl.cues.cue import UNKNOWN
from hf_margctrl.cues.overlap import codes_of
from hf_margctrl.cues.slices import SliceCue
from hf_margctrl.data.batches import Rows
from hf_margctrl.repairing.choice import ROWS_FOR_A_GROUP
from hf_margctrl.repairing.leads import Marked
from hf_margctrl.repairing.search import CUE_COLUMN, Search
from hf_margctrl.repairing.suspects import completed
from hf_margctrl.repairing.verdict import verdict_on
from hf_margctrl.results.records import NamedCue, Verdict
from hf_margctrl.results.stored import SplitPredictions


def judge(search: Search, rows: Rows | None, chosen: SplitPredictions) -> Verdict:
    """`chosen` has the predictions for `rows`. None means the validation rows, each predicted when it was held out."""
    decision, trainer, leads = search.decision, search.trainer, search.leads
    is_unchanged, split = decision.chosen is decision.erm, "validation" if rows is None else "test"

    def against(rows: Rows, ours: SplitPredictions) -> SplitPredictions:
        if is_unchanged:
            return ours
        with search.using(search.reference):
            return replace(ours, predictions=trainer.logits(rows).argmax(axis=1), logits=None)

    if rows is None:
        rows = search.pool.validation.rows
        chosen, other = (
            replace(chosen, predictions=search.on_validation(trial), logits=None)
            for trial in (decision.chosen, decision.erm)
        )
    else:
        other = against(rows, chosen)

    groups: Literal["given", "model-labelled", "classes"] = "given" if chosen.group_columns else "classes"
    sizes, unedited = trainer.train_sizes() if chosen.group_columns else None, None
    suspect = None if search.cue is None else search.heads.suspects[search.cue]
    if suspect and not chosen.group_columns:
        if mixture := suspect.mixture:
            agrees = mixture.favoured[rows.known_labels, mixture.values_of(_points(search, rows))]
            groups, columns = "model-labelled", {CUE_COLUMN: pa.array(np.where(agrees, "usual", "unusual"))}
        else:
            marked = leads.splits[split]
            if marked.dealt and not _has_every_group(marked):
                unedited = _accuracy(other), _accuracy(chosen)
                marked = marked.dealt
                logits = trainer.logits(marked.rows)
                chosen = replace(chosen, predictions=logits.argmax(axis=1), logits=logits)
                other = against(marked.rows, chosen)
            values = list(marked.values)
            is_guessed = any((own == UNKNOWN).any() for own in values)
            for number, completion in suspect.completions.items() if is_guessed else ():
                values[number] = completed(values[number], _points(search, marked.rows), *completion)
            groups = "model-labelled" if is_guessed or any(isinstance(cue, SliceCue) for cue in leads.cues) else "given"
            columns = group_columns_for(leads.cues, values)
        chosen, other = (replace(one, group_columns=columns, group_mode="intersection") for one in (chosen, other))

    reference: Literal["erm", "given"] = "given" if leads.repairs else "erm"
    outcome = {"split": split, "groups": groups, "train_sizes": sizes, "unedited": unedited}
    verdict = verdict_on(chosen, other, reference=reference, is_unchanged=is_unchanged, **outcome)  # type: ignore[arg-type]
    is_for_leads = not is_unchanged and decision.chosen.cue == 0
    verdict.trained_out = [NamedCue(**NamedCue.keys_for(cue)) for cue in leads.cues if is_for_leads]
    verdict.suspects = []
    return verdict


def _points(search: Search, rows: Rows) -> np.ndarray:
    return search.heads.probes.components(search.initial_features(rows))


def _has_every_group(marked: Marked) -> bool:
    labels, values = marked.rows.known_labels, codes_of(*marked.values)
    sizes = np.bincount(codes_of(labels, values))
    return len(sizes) == len(np.unique(labels)) * max(values.max() + 1, 2) and sizes.min() >= ROWS_FOR_A_GROUP


def _accuracy(rows: SplitPredictions) -> float:
    return float((rows.predictions == rows.labels).mean())
