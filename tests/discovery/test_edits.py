"""Reading words and colours, and editing them in and out."""

import numpy as np
import pytest

from hf_margctrl.cues.edits import insert_colour, insert_text, occurrence_in, remove_colour, remove_text
from hf_margctrl.cues.evidence import Evidence
from hf_margctrl.cues.pictures import SHADES, ColourCue, shades_of
from hf_margctrl.cues.words import WordCue


@pytest.mark.parametrize(
    ("text", "words"),
    [("Don't GO!", ["don't", "go", "!"]), ("很好ok", ["很", "好", "ok"]), ("हिन्दी भाषा", ["हिन्दी", "भाषा"])],
)
def test_words_are_found_in_any_script(text, words):
    assert Evidence(n_rows=1, texts=[text]).words == [words]


def test_a_word_is_edited_whole_and_its_control_is_as_large():
    generator = np.random.default_rng(0)
    cue = WordCue.of("cat")
    edited, control = (row["text"] for row in remove_text({"text": "Cat scatter the cat sat"}, cue, generator))
    assert edited == "scatter the sat" and len(control.split()) == 3 and control.lower().split().count("cat") == 2
    found = occurrence_in({"text": "a cat sat"}, cue)
    edited, control = (row["text"] for row in insert_text({"text": "one two three"}, found, ["dog"], generator))
    assert edited.replace("cat ", "") == "one two three" and control == edited.replace("cat", "dog")


@pytest.mark.parametrize(
    ("donor", "expected"),
    [("Fine. Sent  from home.", "one two Sent  from home"), ("SENT from home: fine", "SENT from home one two")],
)
def test_a_phrase_goes_where_its_donor_had_it_and_as_that_wrote_it(donor, expected):
    found, generator = occurrence_in({"text": donor}, WordCue.of("sent from home")), np.random.default_rng(0)
    edited, control = insert_text({"text": "one two"}, found, ["x"], generator)
    assert edited == {"text": expected} and control["text"].split().count("x") == 3
    assert remove_text(edited, WordCue.of("sent from home"), generator)[0] == {"text": "one two"}


def test_colours_have_their_everyday_names():
    named = {(255, 0, 0): "vivid red", (255, 140, 0): "vivid orange", (240, 240, 0): "vivid yellow"}
    named |= {(60, 110, 60): "dull green", (0, 0, 255): "vivid blue", (5, 5, 5): "black", (120, 125, 120): "grey"}
    assert [SHADES[shade] for shade in shades_of(np.array(list(named), dtype=np.uint8))] == list(named.values())


def test_a_colour_is_edited_only_in_its_region():
    plain = np.full((30, 45, 3), 90, dtype=np.uint8)
    marked = plain.copy()
    marked[2:6, 2:6] = (255, 0, 0)
    twice = marked.copy()
    twice[-3:, -3:] = (255, 0, 0)
    cue = ColourCue("cue", "", "", "vivid red", "top left", 0.1)
    edited, control = insert_colour(plain, twice, cue)
    assert (edited == marked).all() and (control == plain).all()
    edited, control = remove_colour(twice, plain, cue)
    assert (edited[:10] == 90).all() and (edited[10:] == twice[10:]).all() and (control == twice).all()
