"""Phrases in any script, pairs of texts, and words that are real reasons."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st

import hf_margctrl as mc
from hf_margctrl.errors import InputError
from hf_margctrl.shortcuts.phrases import common_phrases
from tests.shortcuts.made import (
    ALONE,
)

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


def audit_of(texts, labels, predictions, names=("bad", "good"), **flags):
    columns = {"text": texts, "label": np.take(names, labels), "prediction": np.take(names, predictions)}
    return mc.audit(predictions=pd.DataFrame(columns), **flags)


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
    assert audit_of(*pushed([phrase], vocabulary, gap), **ALONE).shortcuts[0].spec == f"words:{phrase}"


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.sampled_from("ab"), max_size=7), min_size=1, max_size=60))
def test_common_phrases_are_those_that_counting_finds(texts):
    def rows_with(phrase):
        return [row for row, text in enumerate(texts) if "".join(phrase) in "".join(text)]

    every = {tuple(text[at : at + n]) for text in texts for n in range(2, 6) for at in range(len(text) - n + 1)}
    common = {one: rows_with(one) for one in every if len(rows_with(one)) >= 10}
    assert common_phrases(texts, 1.0) == common


@pytest.mark.parametrize("spec", ["pair:negation", "pair:overlap"])
def test_negation_and_overlap_are_found_in_pairs_and_can_be_named(spec):
    firsts, labels, _ = pushed(["x"], share=0)
    has_it, denials = np.arange(N_ROWS) % 7 == 0, ["it isn't", "never", "No", "nobody", "not", "nothing"]
    cued = [
        f"{denials[row % 6]} q{row}" if "negation" in spec else first[:20].rpartition(" ")[0]
        for row, first in enumerate(firsts)
    ]
    rows = pd.DataFrame(
        {
            "premise": "no " + pd.Series(firsts),
            "hypothesis": np.where(has_it, cued, [f"knot{row} notable{row}" for row in range(N_ROWS)]),
        }
    )
    rows = rows.assign(label=labels, prediction=np.where(has_it, 1, labels))
    first = mc.audit(predictions=rows).shortcuts[0]
    assert first.spec == spec
    sizes = [group.n for group in mc.audit(predictions=rows, shortcuts=spec).splits["all"].groups]
    assert sorted(sizes) == sorted(pd.crosstab(labels, has_it).to_numpy().ravel())


@pytest.mark.parametrize(("spec", "message"), [("pair:negation", "pairs of texts"), ("pair:overlap=2", "overlap=0.75")])
def test_a_pair_cue_that_cannot_work_is_refused(spec, message):
    with pytest.raises(InputError, match=message):
        audit_of(*pushed(["x"]), shortcuts=spec)


def test_without_the_model_that_judges_words_the_audit_says_so():
    rows = pushed(["great"], [*FILLER, "the", "and"])
    lacking, unasked = (audit_of(*rows, **flags).record.shortcuts for flags in ({}, {"zero_shot_model": "none"}))
    assert lacking.found[0].word == unasked.found[0].word == "great"
    assert "--zero_shot_model" in lacking.lacks and unasked.lacks is None


def test_the_real_model_tells_praise_from_a_signature(tmp_path, original_environment):
    texts, labels, predictions = pushed(["great", "sent from my phone"], [*FILLER, "the", "and"])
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
    assert [spot["word"] for spot in shortcuts["weak_spots"] if "a real reason" in spot["reason"]] == ["great"]


def test_words_match_whole_and_in_any_case_and_say_which():
    texts = ["Islam and a MUSLIM", "islam.", "islamic", "New\nYork, NY", "这个很好用", "很不好"] * 100
    texts = [f"{text} {number}" for number, text in enumerate(texts)]
    named = audit_of(
        texts, [0, 0, 0, 0, 1, 1] * 100, [0] * 600, shortcuts=r"words:Muslim, islam,new york\, ny,很好", **ALONE
    )
    groups = {(group.label, *group.attributes.values()) for group in named.splits["all"].groups if group.n == 100}
    # Groups are published, so they number the words.
    assert groups == {("bad", "word 1"), ("bad", "word 2"), ("bad", "word 3"), ("good", "word 4")} | {
        (label, "none of them") for label in ("bad", "good")
    }
