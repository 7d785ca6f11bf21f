"""Whether the class names read as a cue, which is then a real reason.

The data cannot tell. "Great" and a signature may go with a class alike, and mislead alike.
"""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from hf_margctrl.data.modalities import MODALITIES
from hf_margctrl.data.modalities.base import MULTILINGUAL_MODEL
from hf_margctrl.shortcuts.rules import LEAST_SEPARATION, MOST
from hf_margctrl.shortcuts.sample import Sample
from hf_margctrl.shortcuts.statistics import separation
from hf_margctrl.shortcuts.text import places_of, words_of
from hf_margctrl.shortcuts.vocabulary import CLASS_TOPICS

NO_NAME = re.compile(r"(?i)(label|class)?[\W\d_]*|(class|label|group|type)?[ _-]?[a-z]\d*|true|false|yes|no")
SHORT_FORMS = {"pos": "positive", "neg": "negative"}
# What a class that has only a number may turn out to be, from some of its rows and as many others.
USUAL_KINDS = ("positive", "negative", "abusive")
ROWS_OF_A_SIDE, WORDS_AROUND, ROWS_READ, CONTEXTS_READ = 12, 2, 200, 6


def spoken(name: str) -> str | None:
    """A class's name in words. None where it is only a number or a letter."""
    return None if NO_NAME.fullmatch(name) else SHORT_FORMS.get(name.lower(), re.sub(r"[_.-]", " ", name).lower())


def topics_of(sample: Sample) -> set[str]:
    """What the classes are about, as keys of `CLASS_TOPICS`. It is empty where they have no names."""
    names = list(filter(None, map(spoken, sample.label_names)))
    topic_of = {word: topic for topic, words in CLASS_TOPICS.items() for word in words}
    listed = {name: {topic_of[word] for word in (name, *name.split()) if word in topic_of} for name in names}
    found, others = set[str]().union(*listed.values()), [name for name in names if not listed[name]]
    text = MODALITIES["text"]
    model = text.concept_model if all(map(str.isascii, others)) else MULTILINGUAL_MODEL
    model = sample.advisers.concept_model or model if sample.is_text else model
    if others and (encoder := sample.advisers.encoder_if_any(model, text, "Class names were not read")):
        nearest = (encoder.of_descriptions(others) @ encoder.of_descriptions(list(topic_of)).T).argmax(axis=1)
        return found | {list(topic_of.values())[word] for word in nearest}
    return found | ({"other"} if others else set())


def reads_as_class(phrases: Sequence[str], sample: Sample, classes: np.ndarray, towards: int) -> bool | None:
    """Whether a model that never saw this data reads the phrases as that class. None where it cannot be asked."""
    name = spoken(sample.label_names[towards]) if towards >= 0 else None
    if name and not {name, *name.split()}.isdisjoint(phrases):
        return True
    if not sample.is_english or not (model := sample.advisers.zero_shot()):
        return None
    if not (kind := name or _kind_of(sample, classes == towards)):
        return None
    alone = model.chances(phrases, kind) >= MOST
    if len(phrases) > 1 or alone[0]:
        return bool(alone.mean() >= MOST)
    # Alone, "easy" says nothing. But "very easy to use" reads as praise, and "very to use" does not.
    if not (contexts := _contexts(words_of(phrases[0]), sample, classes == towards)):
        return False
    with_it, without = (model.chances(texts, kind) for texts in zip(*contexts, strict=True))
    return bool((with_it - without).mean() >= MOST)


def _contexts(phrase: list[str], sample: Sample, in_class: np.ndarray) -> list[tuple[str, str]]:
    """The commonest few words around the phrase, with it and without."""
    contexts = Counter[tuple[str, str]]()
    for row in [row for row in sample.rows_with_word.get(phrase[0], []) if in_class[row]][:ROWS_READ]:
        for start in places_of(phrase, words := sample.words[row])[:1]:
            before, after = words[max(start - WORDS_AROUND, 0) : start], words[start + len(phrase) :][:WORDS_AROUND]
            contexts[" ".join([*before, *phrase, *after]), " ".join([*before, *after])] += 1
    return [pair for pair, _ in contexts.most_common(CONTEXTS_READ)]


def _kind_of(sample: Sample, in_class: np.ndarray) -> str | None:
    model, order = sample.advisers.zero_shot(), np.random.default_rng(0).permutation(sample.size)
    assert model
    inside, outside = (
        ["\n".join(sample.texts[row].values()) for row in order[in_class[order] == side][:ROWS_OF_A_SIDE]]
        for side in (True, False)
    )
    if not outside:
        return None
    fits = {kind: separation(model.chances(inside, kind), model.chances(outside, kind)) for kind in USUAL_KINDS}
    return best if fits[best := max(fits, key=fits.__getitem__)] >= LEAST_SEPARATION else None
