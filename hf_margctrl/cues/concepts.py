"""A cue that is described in words, and scored by a pretrained model. Its values are model-labelled."""

import numpy as np

from hf_margctrl.cues.cue import NO, UNKNOWN, YES, ChoiceCue
from hf_margctrl.cues.evidence import Evidence


class ConceptCue(ChoiceCue, stored_as="concept"):
    """A row's value is the description that is most like it. A lone one holds where its likeness reaches `cut`."""

    descriptions: tuple[str, ...]
    model: str | None = None  # with `axes`, set once the kind of input is known
    axes: np.ndarray | None = None  # a description's vector under that model
    cut: float = 0.0

    @classmethod
    def of(cls, *descriptions: str) -> "ConceptCue":
        quoted = " or ".join(f'"{description}"' for description in descriptions)
        return cls("concept", f"is like {quoted}", f"concept {quoted}", descriptions)

    def scores(self, evidence: Evidence) -> np.ndarray:
        """(rows, values), with NaN for rows that were not embedded."""
        assert self.model is not None and self.axes is not None and evidence.embeddings
        scores = evidence.embeddings(self.model) @ self.axes.T
        return np.column_stack([scores, 0 * scores + self.cut]) if len(self.descriptions) == 1 else scores

    @property
    def choices(self) -> tuple[str, ...]:
        return self.descriptions if len(self.descriptions) > 1 else (YES, NO)

    def chosen(self, evidence: Evidence) -> np.ndarray:
        scores = self.scores(evidence)
        return np.where(np.isnan(scores[:, 0]), UNKNOWN, np.array(self.choices)[scores.argmax(axis=1)])

    @property
    def spec(self) -> str:
        return "concept:" + "|".join(self.descriptions)
