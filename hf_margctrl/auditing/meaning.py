"""Whether a word is honest evidence: a model that never saw this data reads it as the class that it pushes to.

The data cannot tell. "Great" and a signature may go with a class alike, and mislead alike.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from hf_margctrl.auditing.pushes import separation
from hf_margctrl.cues import Cue
from hf_margctrl.cues.evidence import Evidence
from hf_margctrl.cues.vocabulary import is_identity_word
from hf_margctrl.cues.words import WordCue

MEANS_THE_CLASS = "honest evidence, to a pretrained model"
SURE = 0.5
WORDS_AROUND, ROWS_READ, CONTEXTS_READ = 2, 200, 6
# What a class that has only a number may turn out to be, from some of its rows and as many others.
USUAL_KINDS = ("positive", "negative", "abusive")
ROWS_OF_A_SIDE, LEAST_SEPARATION = 12, 0.8
NO_NAME = re.compile(r"(?i)(label|class)?[\W\d_]*|\w{1,3}|true|false")


@dataclass
class Meanings:
    chances: Callable[[Sequence[str], str], np.ndarray]  # that each of some texts is of this kind
    evidence: Evidence
    labels: np.ndarray
    label_names: Sequence[str]
    _kinds: dict[int, str | None] = field(default_factory=dict)

    def is_evidence(self, cue: Cue, towards: int, harmed: int) -> bool:
        """A word's absence is evidence if the word speaks for the class that lacking it harms."""
        if not isinstance(cue, WordCue) or self.evidence.pairs is not None:
            return False
        label = harmed if cue.is_absence else towards
        if any(map(is_identity_word, cue.words)) or not (kind := self._kind_of(label)):
            return False
        if kind.lower() in cue.words:
            return True
        alone = self.chances(cue.words, kind) >= SURE
        if len(cue.words) > 1 or alone[0]:
            return bool(alone.mean() >= 0.5)
        return self._decides_in_context(cue, label, kind)

    def _decides_in_context(self, cue: WordCue, label: int, kind: str) -> bool:
        """Alone, "easy" says nothing. But "very easy to use" reads as praise, and "very to use" does not."""
        (phrase,), contexts = cue.phrases, Counter[tuple[str, str]]()
        having = np.flatnonzero((cue.holds(self.evidence) != cue.is_absence) & (self.labels == label))
        for words in (self.evidence.words[row] for row in having[:ROWS_READ]):
            start = next(at for at in range(len(words)) if words[at : at + len(phrase)] == phrase)
            before, after = words[max(start - WORDS_AROUND, 0) : start], words[start + len(phrase) :][:WORDS_AROUND]
            contexts[" ".join([*before, *phrase, *after]), " ".join([*before, *after])] += 1
        if not (commonest := [pair for pair, _ in contexts.most_common(CONTEXTS_READ)]):
            return False
        with_it, without = (self.chances(texts, kind) for texts in zip(*commonest, strict=True))
        return bool((with_it - without).mean() >= SURE)

    def _kind_of(self, label: int) -> str | None:
        if not NO_NAME.fullmatch(name := self.label_names[label]):
            return re.sub(r"[_-]", " ", name)
        if label not in self._kinds:
            order, texts = np.random.default_rng(0).permutation(len(self.labels)), self.evidence.texts or []
            own, others = (
                [texts[row] for row in order[(self.labels[order] == label) == side][:ROWS_OF_A_SIDE]]
                for side in (True, False)
            )
            fits = {kind: separation(self.chances(own, kind), self.chances(others, kind)) for kind in USUAL_KINDS}
            self._kinds[label] = best if fits[best := max(fits, key=fits.__getitem__)] >= LEAST_SEPARATION else None
        return self._kinds[label]
