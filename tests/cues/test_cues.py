"""Each kind of cue: its values, its spec, and its trip through JSON."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from hf_margctrl.cues import Cue
from hf_margctrl.cues.columns import ColumnCue, column_cues
from hf_margctrl.cues.evidence import Evidence, Values
from hf_margctrl.cues.marks import MarksCue
from hf_margctrl.cues.mixtures import infer_cues
from hf_margctrl.cues.overlap import repeats
from hf_margctrl.cues.pictures import SIDE, measure_images, picture_cues
from hf_margctrl.cues.ranges import range_cues
from hf_margctrl.cues.slices import slice_cues
from hf_margctrl.cues.specs import cue_of_spec
from hf_margctrl.cues.words import WordCue, word_cues
from hf_margctrl.errors import InputError
from tests.auto.features import draw


def values(spec, *texts):
    return cue_of_spec(spec).values(Evidence(n_rows=len(texts), texts=texts)).tolist()


def test_words_match_whole_and_in_any_case_and_say_which():
    texts = "Islam and a MUSLIM", "islam.", "islamic", "New\nYork, NY"
    assert values(r"words:Muslim, islam,new york\, ny", *texts) == ["muslim", "islam", "none of them", "new york, ny"]
    assert values("words:很好", "这个很好用", "很不好") == ["yes", "no"]
    assert values(r"regex:\d{3}$", "room 101", "101 rooms") == ["yes", "no"]


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.text("ab,\\ é:#", min_size=1).map(str.strip).filter(bool), min_size=1, unique=True))
def test_a_spec_reads_back_as_the_same_cue(words):
    assert cue_of_spec(WordCue.of(*words).spec) == WordCue.of(*words)


def test_every_kind_survives_json_and_gives_the_same_values():
    generator, rows = np.random.default_rng(0), np.arange(400)
    features, labels, places = draw(400)
    colours, measures = measure_images(
        generator.integers(256, size=(400, SIDE, SIDE, 3), dtype=np.uint8), np.full((400, 2), 9)
    )
    evidence = Evidence(
        n_rows=400,
        categories={"site": Values(["a", "b"], rows, places)},
        numbers={"age": generator.uniform(size=400)},
        texts=["x " * (1 + row % 5) + "y" * place for row, place in enumerate(places)],
        pairs=[("x y", "x" if place else "not z") for place in places],
        colours=colours,
        measures=measures,
        features=features,
        row_ids=list(map(str, rows)),
        embeddings=lambda model: features,
    )
    cues = [*column_cues(evidence, rows), *word_cues(evidence, rows, labels), *list(picture_cues(evidence, rows))[::50]]
    cues += [*range_cues("length", "length", evidence, rows), *slice_cues(evidence, rows, labels, 0)]
    cues += [*infer_cues(features, labels, 2, 0), ColumnCue.of("age").binned_for(evidence), cue_of_spec("regex:y")]
    cues += [replace(cue_of_spec("concept:land|sea"), model="encoder", axes=np.eye(2, 24))]
    cues += [MarksCue("marks", "marks", "marks", ("3", "7"), ("land", "sea"))]
    cues += map(cue_of_spec, ("pair:negation", "pair:overlap=0.5"))
    assert {type(cue) for cue in cues} == set(Cue._types.values())
    for cue in cues:
        read = Cue.from_json(json.loads(json.dumps(cue.to_json(), allow_nan=False)))
        assert read == cue and (read.values(evidence) == cue.values(evidence)).all()
    with pytest.raises(InputError, match="later release"):
        Cue.from_json({"type": "sound"})


@pytest.mark.parametrize(
    ("ending", "phrase"), [("Best, Sam", "best, sam"), ("Best wishes!", "best wishes!"), ("best", "best")]
)
def test_a_word_grows_into_its_phrase_but_not_into_the_full_stop_that_is_usually_before_it(ending, phrase):
    texts = [f"w{row}{'.' * (row % 20 != 1 and row % 4 != 0)} {ending * (row % 2)}" for row in range(200)]
    assert WordCue.of("best").whole_phrase(Evidence(n_rows=200, texts=texts), np.ones(200, bool)).words == (phrase,)


def test_going_with_the_label_is_not_repeating_another_cue():
    generator = np.random.default_rng(0)
    labels = generator.integers(2, size=4000)
    one, other = (labels ^ (generator.random(4000) < 0.05) for _ in range(2))
    assert not repeats(one, other, labels) and repeats(one, one ^ (generator.random(4000) < 0.005), labels)
