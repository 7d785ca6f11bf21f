"""Where the model looks before and after a shortcut is trained out, for the report."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hf_margctrl.api.run.preparation import Prepared
from hf_margctrl.models.classifiers.networks import Network
from hf_margctrl.report.attribution import Looker
from hf_margctrl.report.page.example import Change, Look
from hf_margctrl.results.records import Verdict

ROWS_SHOWN = 4


def changes_of(trainer: Any, prepared: Prepared, verdict: Verdict) -> list[Change]:
    """For a few of the reference's mistakes. Adapters must not be merged yet, or its weights would not fit."""
    task, search = prepared.task, trainer.search
    if verdict.is_unchanged or not task.is_labelled or task.kind not in ("text", "image"):
        return []
    is_wrong, is_against = trainer.mistakes
    mistakes = np.flatnonzero(is_wrong & is_against if (is_wrong & is_against).any() else is_wrong)
    if not len(mistakes := np.random.default_rng(0).permutation(mistakes)[:ROWS_SHOWN]):
        return []
    word = next((cue.word for cue in verdict.trained_out if cue.word), None)
    known = task.splits[verdict.split].select_columns(["row_id", "label"])[mistakes.tolist()]
    is_frozen = prepared.mode == "frozen"

    def looks(processor: Any) -> Sequence[Look | None]:
        model = prepared.frozen.with_head(trainer.model) if is_frozen else trainer.model
        looker = Looker(Network(model, processor, max_length=prepared.max_length), task, task.label_names)
        return [looker(row_id, word) for row_id in known["row_id"]]

    with trainer.using(trainer.weights_of(search.reference)):
        before = looks(prepared.first_processor)
    rows = zip(
        known["row_id"],
        np.array(task.label_names)[known["label"]],
        before,
        looks(prepared.blueprint.processor),
        strict=True,
    )
    return [Change(row_id, str(label), old, new) for row_id, label, old, new in rows if old and new]
