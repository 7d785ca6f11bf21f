"""Confirming a word or a colour: edit it in and out of real rows, and count the predictions that flip."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from hf_margctrl.auditing.search import Finding
from hf_margctrl.cues.edits import insert_colour, insert_word, remove_colour, remove_word
from hf_margctrl.cues.evidence import Evidence
from hf_margctrl.cues.pictures import ColourCue
from hf_margctrl.cues.words import WordCue
from hf_margctrl.data.modalities.decoding import open_reduced
from hf_margctrl.data.task import Task
from hf_margctrl.metrics.intervals import wilson_interval
from hf_margctrl.metrics.logits import per_class

# Each edited row costs a forward pass, and so does its control.
MOST_WORDS, MOST_TEXTS_EDITED = 8, 50
MOST_COLOURS, MOST_IMAGES_EDITED = 1, 30
LEAST_FLIPS = 0.05  # as a share of the edited rows, beyond those of the control
NO_EFFECT = "editing it changes next to nothing"
LONGEST_SIDE = 768

Inputs = dict[str, Any]  # one row's, named as in a Task
Classifier = Callable[[list[Inputs]], np.ndarray]


def classifier_for(
    task: Task, model: Any, processor: Any, max_length: int | None, targets: np.ndarray | None = None
) -> Classifier:
    """Predicts edited rows as the task's own are predicted. `targets` has the data's class for each of the model's."""
    # Imported here, since stored predictions are searched without torch.
    from datasets import Dataset, DatasetDict
    from datasets import Image as ImageFeature

    from hf_margctrl.data.rows import rows_of
    from hf_margctrl.models.inference import predict_logits

    def classify(inputs: list[Inputs]) -> np.ndarray:
        edited = Dataset.from_list([row | {"label": 0} for row in inputs])
        if task.kind == "image":
            edited = edited.cast_column("image", ImageFeature())
        alone = replace(task, splits=DatasetDict(edited=edited), group_columns=[])
        classes = per_class(predict_logits(model, rows_of(alone, "edited", processor, max_length=max_length))).argmax(1)
        return classes if targets is None else targets[classes]

    return classify


@dataclass(frozen=True, kw_only=True)
class Confirmer:
    """Rows are numbered as in the search. Only held-out rows are edited."""

    classify: Classifier
    inputs_of: Callable[[np.ndarray], pa.Table]
    evidence: Evidence
    labels: np.ndarray
    predictions: np.ndarray
    is_held_out: np.ndarray
    generator: np.random.Generator

    def confirm(self, findings: Sequence[Finding]) -> list[dict[str, Any] | None]:
        """An outcome for the first few findings that can be edited, and None for the others."""
        left = {WordCue: MOST_WORDS, ColourCue: MOST_COLOURS}
        outcomes: list[dict[str, Any] | None] = [None] * len(findings)
        for index, finding in enumerate(findings):
            if isinstance(cue := finding.cue, WordCue | ColourCue) and not finding.rival and left[type(cue)]:
                left[type(cue)] -= 1
                outcomes[index] = self._both_ways(finding, cue)
        return outcomes

    def _both_ways(self, finding: Finding, cue: WordCue | ColourCue) -> dict[str, Any] | None:
        """Give the cue to rows that the model gets right, and under `reverse` take it from those that it pushed."""
        in_class = self.is_held_out & (self.labels == finding.label)
        right = in_class & ~finding.has_cue & (self.predictions == finding.label)
        pushed = in_class & finding.has_cue & (self.predictions == finding.towards)
        partners = (np.flatnonzero(in_class & finding.has_cue), np.flatnonzero(in_class & ~finding.has_cue))
        trials = [
            self._trial(cue, np.flatnonzero(rows), partner, finding.towards, inserts=gives != cue.is_absence)
            for rows, partner, gives in zip((right, pushed), partners, (True, False), strict=True)
            if rows.any()
        ]
        return trials[0] | {"reverse": trials[1] if len(trials) > 1 else None} if trials else None

    def _trial(
        self, cue: WordCue | ColourCue, rows: np.ndarray, partners: np.ndarray, towards: int, *, inserts: bool
    ) -> dict[str, Any]:
        rows = self.generator.permutation(rows)[: MOST_TEXTS_EDITED if isinstance(cue, WordCue) else MOST_IMAGES_EDITED]
        originals = self.inputs_of(rows).to_pylist()
        if isinstance(cue, WordCue):
            pairs = self._edited_texts(cue.word, originals, inserts)
            verb = "insert" if inserts else "remove"
            edit, control = f'{verb} "{cue.word}"', f"{verb} another word"
        else:
            others = self.inputs_of(self.generator.choice(partners, len(rows))).to_pylist()
            pairs = [_edited_image(cue, row, other, inserts) for row, other in zip(originals, others, strict=True)]
            edit = f"{'paste in' if inserts else 'paint over'} the {cue.colour} pixels of the {cue.region}"
            control = "give the same pixels their own median colour"
        after = self.classify([version for pair in pairs for version in pair]).reshape(-1, 2)
        flipped, flipped_by_control = ((after == towards) != (self.predictions[rows, None] == towards)).sum(axis=0)
        return _counted(edit, flipped, len(rows)) | {"control": _counted(control, flipped_by_control, len(rows))}

    def _edited_texts(self, word: str, originals: list[Inputs], inserts: bool) -> list[tuple[Inputs, Inputs]]:
        # Control words are drawn as often as they occur, so they are ordinary for this data.
        drawn = self.generator.permutation(self.evidence.n_rows)[:500]
        others = [other for row in drawn for other in self.evidence.words[row] if other != word] or [""]
        pairs = []
        for row in originals:
            if inserts:
                last = list(row)[-1]
                edits = {last: insert_word(row[last], word, others, self.generator)}
            else:
                edits = {name: remove_word(text, word, self.generator) for name, text in row.items()}
            edited, control = (row | {name: texts[version] for name, texts in edits.items()} for version in (0, 1))
            pairs.append((edited, control))
        return pairs


def refutes(outcome: dict[str, Any]) -> bool:
    trials = [trial for trial in (outcome, outcome["reverse"]) if trial]
    return all(trial["flipped"] - trial["control"]["flipped"] < LEAST_FLIPS * trial["n"] for trial in trials)


def _edited_image(cue: ColourCue, row: Inputs, partner: Inputs, inserts: bool) -> tuple[Inputs, Inputs]:
    image, other = (
        open_reduced(one["image"]["bytes"] or one["image"]["path"], LONGEST_SIDE)[0] for one in (row, partner)
    )
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    edit = insert_colour if inserts else remove_colour
    edited, control = edit(np.asarray(image), np.asarray(other.resize(image.size, Image.Resampling.NEAREST)), cue)
    return _as_inputs(edited), _as_inputs(control)


def _as_inputs(pixels: np.ndarray) -> Inputs:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "BMP")
    return {"image": {"bytes": file.getvalue(), "path": None}}


def _counted(edit: str, flipped: np.ndarray, n_rows: int) -> dict[str, Any]:
    interval = [float(end) for end in wilson_interval(flipped, np.array(n_rows))]
    return {"edit": edit, "n": n_rows, "flipped": int(flipped), "interval": interval}
