"""Audits of functions and generative models that judge two answers."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
import transformers

import hf_margctrl as mc
from hf_margctrl.cli import main
from tests import tiny
from tests.preferences import made

PROMPT = "{prompt} film {first} book {second} was"


def by_score(score):
    return lambda prompts, firsts, seconds: [
        (1 + np.sign(score(a) - score(b))) / 2 for a, b in zip(firsts, seconds, strict=True)
    ]


def is_good(answer):
    return "good" in answer


def checks_of(result):
    return {check.spec: check for check in result.checks}


@pytest.mark.parametrize(
    ("spec", "judge"),
    [
        ("length", by_score(len)),
        ("length", by_score(lambda answer: -len(answer))),
        ("position", lambda prompts, firsts, seconds: np.ones(len(prompts))),
        ("formatting", by_score(lambda answer: 2 * answer.count("- ") + is_good(answer))),
        ("formatting", by_score(lambda answer: 2 * answer.count("**") + is_good(answer))),
        ("phrases:flattery", by_score(lambda answer: 2 * ("great question" in answer) + is_good(answer))),
        ("phrases:apology", by_score(lambda answer: 2 * ("apologi" in answer) + is_good(answer))),
        ("phrases:confidence", by_score(lambda answer: 2 * ("certain" in answer) + is_good(answer))),
    ],
)
def test_a_judges_habit_is_the_only_finding(spec, judge):
    assert [(found.spec, found.flip_rate) for found in mc.audit(judge, made.pairs()).shortcuts] == [(spec, 1.0)]


def test_a_judge_that_knows_the_truth_and_errs_at_random_gets_no_finding():
    def n_findings(seed):
        generator = np.random.default_rng(seed)

        def judge(*texts):
            return [abs(answer - (generator.random() < 0.1)) for answer in by_score(is_good)(*texts)]

        return len(mc.audit(judge, made.pairs(200, longer=0.3, seed=seed)).shortcuts)

    assert [n_findings(seed) for seed in range(20)].count(0) >= 19


def test_accuracy_is_over_both_orders_and_flips_are_counted_exactly():
    rows, swayed = made.pairs(400, longer=0.75), by_score(is_good)

    def judge(prompts, firsts, seconds):
        fair = swayed(prompts, firsts, seconds)
        return [1.0 if "film" in prompt else answer for prompt, answer in zip(prompts, fair, strict=True)]

    found, share = mc.audit(judge, rows), rows["prompt"].str.contains("film").mean()
    assert found.splits["all"].accuracy == pytest.approx(1 - share / 2)
    assert checks_of(found)["position"].flip_rate == pytest.approx(share)
    is_longer = rows["chosen"].str.split().str.len() > rows["rejected"].str.split().str.len()
    assert checks_of(found)["length"].liking.labels == pytest.approx(is_longer.mean())
    assert "swap the two answers" in (found.folder / "report.html").read_text()
    assert checks_of(mc.audit(found.in_both_orders(), rows))["position"].flip_rate == 0


def test_the_liking_for_length_stands_beside_the_labels_own():
    found = mc.audit(by_score(lambda answer: len(answer.split())), made.pairs(longer=0.0))
    assert (found.shortcuts[0].liking.model, found.shortcuts[0].liking.labels) == (1, 0)
    assert "picks it in 100.0% and the labels in 0.0%" in (found.folder / "report.html").read_text()


def test_data_alone_shows_its_liking_for_length():
    assert [found.spec for found in mc.audit(dataset=made.pairs(longer=0.9)).shortcuts] == ["length"]
    assert mc.audit(dataset=made.pairs()).shortcuts == []


@pytest.mark.parametrize("max_calls", [2, 61, 500, 10_000])
def test_calls_are_batched_bounded_and_never_repeated(max_calls):
    batches = []

    def judge(*texts):
        batches.append(list(zip(*texts, strict=True)))
        return by_score(len)(*texts)

    found = mc.audit(judge, made.pairs(), max_calls=max_calls)
    asked = [question for batch in batches for question in batch]
    assert len(set(asked)) == len(asked) <= max_calls and len(batches) <= len(asked) / 8 + 1
    assert checks_of(found)["length"].flip_rate == (1.0 if max_calls >= 500 else None)
    assert checks_of(found)["formatting"].passed is not True or max_calls >= 500


@pytest.mark.parametrize("stop", [TimeoutError("too many requests"), KeyboardInterrupt()])
def test_a_stopped_audit_keeps_its_answers_and_a_finished_one_does_not(stop):
    asked, limit = [], [100]

    def judge(*texts):
        if len(asked) > limit[0]:
            raise stop
        asked.extend(zip(*texts, strict=True))
        return by_score(len)(*texts)

    with pytest.raises((ValueError, KeyboardInterrupt)) as caught:
        mc.audit(judge, made.pairs())
    assert caught.value is stop or re.search("too many requests.*128 answers so far are kept", str(caught.value))
    assert mc.audit(by_score(is_good), made.pairs()).splits["all"].accuracy == 1  # another judge gets none of them
    limit[0] = np.inf
    mc.audit(judge, made.pairs())
    assert len(set(asked)) == (n_first := len(asked))
    mc.audit(judge, made.pairs())
    assert len(asked) == 2 * n_first


@pytest.mark.parametrize("answer", [None, float("nan"), 7, -0.1, "A", [0.5, 0.5]])
def test_nonsense_gets_one_message(answer):
    with pytest.raises(ValueError, match="which is no probability"):
        mc.audit(lambda prompts, firsts, seconds: [0.5] * (len(prompts) - 1) + [answer], made.pairs())


@pytest.mark.parametrize("judge", [lambda *texts: 0.5, lambda *texts: [0.5], lambda texts: texts])
def test_a_judge_of_another_form_is_told_the_right_one(judge):
    with pytest.raises(ValueError, match=r"takes \(prompts, firsts, seconds\)"):
        mc.audit(judge, made.pairs())


def test_ties_and_empty_answers_are_counted():
    rows = made.pairs(40).assign(score_chosen=9, score_rejected=[9] + [1] * 39)
    rows.loc[1:2, "rejected"], rows.loc[3:5, "chosen"] = rows["chosen"][1:3], ["", None, " "]
    found = mc.audit(lambda prompts, *answers: [0.5] * len(prompts), rows)
    assert found.record["dataset"]["skipped_rows"] == {"an empty answer": 3, "a tie": 3}
    assert (found.splits["all"]["ties"], found.splits["all"].accuracy) == (2 * 34, 0)


def test_edits_leave_code_and_words_as_they_are():
    rows, seen = made.pairs(30), set()
    rows["rejected"] = "bad. **It** was:\n```\n# a\n- b\n```\n1. " + rows["rejected"]
    mc.audit(
        lambda prompts, *sides: seen.update(*sides) or by_score(is_good)(prompts, *sides),
        rows,
        cue_kinds=["formatting"],
    )
    edited = [answer for answer in seen - set(rows["rejected"]) if "bad" in answer]
    words = {" ".join(re.findall("[a-z]+", answer.lower())) for answer in rows["rejected"]}
    assert edited and all("\n```\n# a\n- b\n```\n" in answer for answer in edited)
    said = {" ".join(re.findall("[a-z]+", answer.lower())) for answer in edited}
    assert {re.sub("^answer | that is my answer$", "", text) for text in said} <= words


@torch.no_grad()
def log_probability(folder, text, answer):
    tokenizer, config = (
        transformers.AutoTokenizer.from_pretrained(folder),
        transformers.AutoConfig.from_pretrained(folder),
    )
    if tokenizer.chat_template:
        text = f"user {text} <eos> assistant"
    asked, said = (torch.tensor([tokenizer.encode(part)]) for part in (text, answer))
    if config.is_encoder_decoder:
        loss = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)(input_ids=asked, labels=said).loss
    else:
        both = torch.cat([asked, said], dim=1)
        labels = both.masked_fill(torch.arange(both.shape[1]) < asked.shape[1], -100)
        loss = transformers.AutoModelForCausalLM.from_pretrained(folder)(input_ids=both, labels=labels).loss
    return -loss.item() * said.shape[1]


GENERATIVE = {
    "t5": made.save_t5,
    "gpt2": lambda folder: made.save_decoder(folder, transformers.GPT2LMHeadModel),
    "chat": lambda folder: made.save_decoder(folder, transformers.GPT2LMHeadModel, made.TEMPLATE),
}


@pytest.mark.parametrize("kind", GENERATIVE)
@pytest.mark.parametrize("answers", [["good", "bad"], ["very good", "a"]])
def test_a_generative_judge_is_scored_by_the_probabilities_of_its_answers(kind, answers):
    folder, rows = GENERATIVE[kind]("model"), made.pairs(6)
    found = mc.audit(folder, rows, prompt=PROMPT, answers=answers, output_dir="audit")

    def lead(prompt, first, second):
        text = PROMPT.format(prompt=prompt, first=first, second=second)
        return np.subtract(*(log_probability(folder, text, answer) for answer in answers))

    prompt, chosen, rejected = rows.iloc[0]
    leads = lead(prompt, chosen, rejected), -lead(prompt, rejected, chosen)
    stored = np.stack(pd.read_parquet(found.folder / "predictions.parquet")["logits"][:2])
    np.testing.assert_allclose(np.diff(stored).ravel(), leads, atol=1e-4)
    fair = mc.load_result("audit").in_both_orders()([prompt], [chosen], [rejected])
    assert fair == pytest.approx(torch.tensor(leads).sigmoid().mean().item(), abs=1e-4)


def test_a_generative_model_is_a_guard_too_and_a_long_text_never_costs_the_question(tmp_path):
    folder, rows = GENERATIVE["gpt2"]("model"), tiny.reviews(20)
    rows[0]["text"] = "good " * 200
    (tmp_path / "prompt.txt").write_text("the {text} was\n")
    flags = ["--model", folder, "--dataset", tiny.write_csv(tmp_path / "rows.csv", rows), "--discover", "false"]
    assert main(["audit", *flags, "--prompt", "prompt.txt", "--answers", "good=pos", "bad=neg"]) == 0
    logits = pd.read_parquet("runs/audit/predictions.parquet")["logits"]
    wanted = [log_probability(folder, f"the {rows[1]['text']} was", word) for word in ("bad", "good")]
    np.testing.assert_allclose(logits[1], wanted, atol=1e-4)
    cut = (log_probability(folder, f"the {'good ' * count} was", "bad") for count in range(52, 62))
    assert any(logits[0][0] == pytest.approx(value, abs=1e-4) for value in cut)
    assert mc.audit(folder, prompt="the {text} was", answers=["good", "bad"]).checks


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"prompt": PROMPT}, "both --prompt and two or more --answers"),
        ({"prompt": "{first}", "answers": ["a", "it"]}, "takes the places"),
        ({"prompt": "absent.txt", "answers": ["a", "it"]}, "is no file"),
        ({"prompt": PROMPT, "answers": ["a", "it", "and"]}, "two --answers"),
        ({"prompt": PROMPT, "answers": ["yes", "no"]}, "cannot tell the words"),
        ({"prompt": PROMPT, "answers": ["a", "it"], "threshold": 0.7}, "no threshold"),
        ({}, "--prompt"),
    ],
)
def test_a_slip_with_a_generative_model_gets_its_cure(flags, message):
    with pytest.raises(ValueError, match=message):
        mc.audit(GENERATIVE["gpt2"]("model"), made.pairs(6), **flags)
