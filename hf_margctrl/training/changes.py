"""Where the model looks before and after a shortcut is trained out, for the report."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hf_margctrl.auditing.attribution import Looker
from hf_margctrl.auditing.networks import Network
from hf_margctrl.cues.words import WordCue
from hf_margctrl.report.page.example import Change, Look
from hf_margctrl.results.records import Verdict
from hf_margctrl.training.preparation import Prepared

ROWS_SHOWN = 4


def changes_of(trainer: Any, prepared: Prepared, verdict: Verdict) -> list[Change]:
    """Before adapters are merged, while the reference's weights still fit the model."""
    task, mistakes = prepared.task, trainer.search.reference_mistakes
    if not len(mistakes):
        return []
    cues = [one.cue for one in verdict.trained_out]
    word = next((cue.words[0] for cue in cues if isinstance(cue, WordCue)), None)
    known = task.splits[verdict.split].select_columns(["row_id", "label"])[mistakes[:ROWS_SHOWN].tolist()]

    is_frozen = prepared.mode == "frozen"
    model = prepared.frozen.model if is_frozen else trainer.model
    looker = Looker(
        Network(model, prepared.blueprint.processor, max_length=prepared.max_length), task, task.label_names
    )

    def looks() -> Sequence[Look | None]:
        if is_frozen:
            prepared.frozen.with_head(trainer.model)
        return [looker(row_id, word) for row_id in known["row_id"]]

    with trainer.search.using(trainer.search.reference):
        before = looks()
    rows = zip(known["row_id"], np.array(task.label_names)[known["label"]], before, looks(), strict=True)
    return [Change(row_id, str(label), old, new) for row_id, label, old, new in rows if old and new]
