"""Phrases, scripts without spaces, families, pairs of texts, and honest words, where the truth is known."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st

import hf_margctrl as mc
from hf_margctrl.auditing.meaning import MEANS_THE_CLASS, Meanings
from hf_margctrl.auditing.search import search
from hf_margctrl.cues import Cue, phrases
from hf_margctrl.cues.evidence import Evidence
from hf_margctrl.cues.specs import cue_of_spec
from hf_margctrl.cues.vocabulary import IDENTITY_WORDS
from hf_margctrl.cues.words import WordCue
from hf_margctrl.errors import InputError

N_ROWS = 2000
FILLER = [f"w{number}" for number in range(30)]


def pushed(inserts, vocabulary=FILLER, gap=" ", share=0.15):
    """Random texts. Those with one of `inserts` are taken for class 1, and a tenth of the others are mistaken."""
    generator = np.random.default_rng(0)
    labels, has_it = generator.integers(2, size=N_ROWS), generator.random(N_ROWS) < share
    words = [generator.choice(vocabulary, length).tolist() for length in generator.integers(12, 40, N_ROWS)]
    for row in np.flatnonzero(has_it):
        words[row].insert(generator.integers(12), inserts[row % len(inserts)])
    return list(map(gap.join, words)), labels, np.where(has_it, 1, labels ^ (generator.random(N_ROWS) < 0.1))


def found(texts, labels, predictions, **options):
    return [one.cue for one in search(Evidence(n_rows=N_ROWS, texts=texts), labels, predictions, **options).findings]


@pytest.mark.parametrize(
    ("phrase", "vocabulary", "gap"),
    [
        ("w1 w2 w3 w4", FILLER, " "),
        ("来自我的手机", list("来自我的手机很好不错书店房间服务快递质量"), ""),
        ("スマホから送信", list("スマホから送信とてもよい本でした店"), ""),
        ("ส่งจากมือถือ", ["ส่", "ง", "จ", "า", "ก", "มื", "อ", "ถื", "ดี", "ม", "น", "ร้", "ไ", "ป", "ข", "ว"], ""),
    ],
)
def test_a_phrase_of_common_words_comes_first_and_whole(phrase, vocabulary, gap):
    assert found(*pushed([phrase], vocabulary, gap))[0].spec == f"words:{phrase}"


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.sampled_from("ab"), max_size=7), min_size=1, max_size=60))
def test_common_phrases_are_those_that_counting_finds(texts):
    def rows_with(phrase):
        return [row for row, text in enumerate(texts) if "".join(phrase) in "".join(text)]

    every = {tuple(text[at : at + n]) for text in texts for n in range(2, 6) for at in range(len(text) - n + 1)}
    common = {one: rows_with(one) for one in every if len(rows_with(one)) >= phrases.FEWEST_ROWS}
    assert phrases.common_phrases(texts, 1.0) == common


def test_identity_words_that_are_each_too_rare_are_found_together():
    words = IDENTITY_WORDS["religion"][:10]
    (family,) = found(*pushed(words, share=0.05))
    assert "an identity word" in family.name and len(family.words) > 4 and set(family.words) <= set(words)
    assert cue_of_spec(family.spec).words == family.words and Cue.from_json(family.to_json()) == family


def test_words_that_a_model_finds_alike_are_found_together():
    words = [f"dog{letter}" for letter in "abcdefghij"]
    rows = pushed(words, share=0.05)
    (family,) = found(*rows, word_vectors=lambda texts: np.ones((len(texts), 1)))
    assert "related words" in family.name and set(family.words) <= set(words) and not found(*rows)


def audit_of(texts, labels, predictions, names=("bad", "good"), **flags):
    columns = {"text": texts, "label": np.take(names, labels), "prediction": np.take(names, predictions)}
    return mc.audit(predictions=pd.DataFrame(columns), **flags)


@pytest.mark.parametrize("spec", ["pair:negation", "pair:overlap"])
def test_negation_and_overlap_are_found_in_pairs_and_can_be_named(spec):
    firsts, labels, _ = pushed(["x"], share=0)
    has_it, denials = np.arange(N_ROWS) % 7 == 0, ["it isn't", "never", "No", "nobody", "not", "nothing"]
    cued = [
        f"{denials[row % 6]} q" if "negation" in spec else first[:20].rpartition(" ")[0]
        for row, first in enumerate(firsts)
    ]
    rows = pd.DataFrame({"premise": "no " + pd.Series(firsts), "hypothesis": np.where(has_it, cued, "notable knot w1")})
    rows = rows.assign(label=labels, prediction=np.where(has_it, 1, labels))
    first = mc.audit(predictions=rows).shortcuts[0]
    assert first.spec == spec and first.cue == cue_of_spec(spec)
    sizes = [group.n for group in mc.audit(predictions=rows, shortcuts=spec).splits["all"].groups]
    assert sorted(sizes) == sorted(pd.crosstab(labels, has_it).to_numpy().ravel())


@pytest.mark.parametrize(("spec", "message"), [("pair:negation", "two columns"), ("pair:overlap=2", "overlap=0.75")])
def test_a_pair_cue_that_cannot_work_is_refused(spec, message):
    with pytest.raises(InputError, match=message):
        audit_of(*pushed(["x"]), shortcuts=spec)


def praise(texts, kind):
    return (
        np.array(
            [kind in ("good", "positive") and ("great" in own or "easy to" in own or "gay" in own) for own in texts]
        )
        * 1.0
    )


@pytest.mark.parametrize("names", [("bad review", "good"), ("0", "1"), ("LABEL_0", "LABEL_1")])
def test_a_word_is_evidence_if_it_reads_as_its_class_alone_or_where_it_stands(names):
    texts = ["w1 easy to use indeed , w2 w3 gay . w4 w5 great", "w1 w2"] * 20
    meanings = Meanings(praise, Evidence(n_rows=40, texts=texts), np.array([1, 0] * 20), names)
    words = ("great", "easy", "indeed", "gay")
    assert [meanings.is_evidence(WordCue.of(word), 1, 0) for word in words] == [True, True, False, False]
    assert not meanings.is_evidence(WordCue.of("great"), 0, 1)
    assert meanings.is_evidence(WordCue.of("great", is_absence=True), 0, 1)


def test_without_the_model_that_judges_words_the_audit_says_so():
    rows = pushed(["great"])
    lacking, unasked = (audit_of(*rows, **flags).record.shortcuts for flags in ({}, {"zero_shot_model": "none"}))
    assert lacking.found[0].word == unasked.found[0].word == "great"
    assert "--zero_shot_model" in lacking.lacks and unasked.lacks is None


def test_the_real_model_tells_praise_from_a_signature(tmp_path, original_environment):
    texts, labels, predictions = pushed(["excellent", "sent from my phone"])
    names = np.array(["negative", "positive"])
    pd.DataFrame({"text": texts, "label": names[labels], "prediction": names[predictions]}).to_csv(
        tmp_path / "rows.csv"
    )
    command = [sys.executable, "-m", "hf_margctrl", "audit", "--predictions", "rows.csv", "--output_dir", "audit"]
    subprocess.run(command, cwd=tmp_path, env=original_environment, check=True, capture_output=True)
    shortcuts = json.loads((tmp_path / "audit" / "results.json").read_bytes())["shortcuts"]
    if shortcuts["lacks"]:
        pytest.skip("needs the zero-shot model from the Hub")
    assert [one["word"] for one in shortcuts["found"]] == ["sent from my phone"]
    assert [(one["word"], one["reason"]) for one in shortcuts["weak_spots"]] == [("excellent", MEANS_THE_CLASS)]
