"""Models with one logit, audited, trained and repaired on pairs of answers."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
import transformers
from datasets import Dataset
from scipy.special import logit

import hf_margctrl as mc
from hf_margctrl.cli import main
from tests import tiny
from tests.cases.rows import QUICK
from tests.preferences import made

FROZEN = {"freeze_backbone": True, **QUICK}


def stored_margins(result, split):
    stored = pd.read_parquet(result.folder / "predictions.parquet").query("split == @split")
    return stored["row_id"].astype(int).to_numpy(), np.diff(np.stack(stored["logits"])).ravel()


def write_jsonl(rows):
    rows.to_json("pairs.jsonl", orient="records", lines=True)
    return "pairs.jsonl"


def write_csv(rows):
    rows.to_csv("pairs.csv", index=False)
    return "pairs.csv"


FORMS = {
    "text": lambda rows: rows,
    "messages": made.as_messages,
    "no prompt": lambda rows: Dataset.from_pandas(made.as_messages(rows, has_prompt=False)),
    "prompt twice": lambda rows: write_jsonl(made.as_messages(rows, has_prompt=False).assign(prompt=rows["prompt"])),
    "JSON in CSV": lambda rows: write_csv(made.as_messages(rows).map(json.dumps)),
    "as pandas writes": lambda rows: write_csv(made.as_messages(rows)),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", ["reranker", "chat"])
def test_an_audit_scores_each_answer_as_the_stock_classes_do(form, kind):
    folder = made.save_reranker("model") if kind == "reranker" else made.save_decoder("model", template=made.TEMPLATE)
    rows, tokens_of = (
        made.pairs(20),
        made.two_texts if kind == "reranker" else made.one_text if form == "text" else made.chat,
    )
    found, wanted = mc.audit(folder, FORMS[form](rows)), made.margins_by(folder, rows, tokens_of)
    np.testing.assert_allclose(stored_margins(found, "all")[1], wanted, atol=1e-4)
    assert found.splits["all"].accuracy == (wanted > 0).mean()
    assert {check.spec: check.passed for check in found.checks}["position"] is None


def test_other_column_names_and_no_prompt():
    folder, rows = made.save_reranker("model"), made.pairs(20)
    named = mc.audit(folder, rows.set_axis(list("abc"), axis=1), preference_columns=list("abc"), discover=False)
    np.testing.assert_allclose(
        stored_margins(named, "all")[1], made.margins_by(folder, rows, made.two_texts), atol=1e-4
    )
    alone = mc.audit(folder, rows.drop(columns="prompt"), discover=False)
    wanted = made.margins_by(folder, rows, lambda tokenizer, _, answer: tokenizer.encode(answer))
    np.testing.assert_allclose(stored_margins(alone, "all")[1], wanted, atol=1e-4)


def test_erms_loss_is_that_of_trls_reward_trainer():
    trl = pytest.importorskip("trl")
    rows, weights = made.pairs(30).assign(split=np.repeat(["train", "validation", "test"], 10)), {}
    rows["prompt"] += " "

    class Recording(mc.ERMTrainer):
        def compute_loss(self, model, inputs, *args, **kwargs):
            loss = mc.ERMTrainer.compute_loss(self, model, inputs, *args, **kwargs)
            if not weights:
                weights.update({name: value.clone() for name, value in model.state_dict().items()}, loss=loss.item())
            return loss

    mc.train(rows, model=made.save_decoder("model"), loss=Recording, fit_head=False, max_steps=1, **QUICK)
    ours, model = weights.pop("loss"), transformers.AutoModelForSequenceClassification.from_pretrained("model")
    model.load_state_dict(weights)
    arguments = trl.RewardConfig("trl", use_cpu=True, bf16=False, report_to=[], per_device_train_batch_size=10)
    train = Dataset.from_pandas(rows[:10].drop(columns="split"))
    trainer = trl.RewardTrainer(model, arguments, train_dataset=train, processing_class=made.decoder_tokenizer())
    theirs = trainer.compute_loss(model, next(iter(trainer.get_train_dataloader()))).item()
    assert ours == pytest.approx(theirs, rel=1e-6) and ours != pytest.approx(np.log(2), abs=1e-4)


MODES = {
    "frozen": {"freeze_backbone": True},
    "whole": {},
    "new head": {"fit_head": False, "loss": "sigma-damp"},
    "top block": {"train_layers": 1, "loss": "sd", "bf16": True, "use_cpu": True},
    "lora": {"lora": True, "loss": "marg-log"},
    "group-dro": {"loss": "group-dro", "shortcuts": "length"},
    "adjusted": {"loss": "sigma-stitch", "shortcuts": "length"},
    "auto": {"loss": "auto", "shortcuts": "length", "fit_head": False},
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", ["encoder", "decoder"])
def test_the_saved_model_is_a_stock_reward_model_with_the_stored_scores(mode, kind):
    base = (
        tiny.save_text_backbone("base")
        if kind == "encoder"
        else made.save_decoder("base", transformers.GPT2LMHeadModel)
    )
    rows = made.pairs(100, longer=0.7).assign(prompt=lambda rows: rows["prompt"] + " ")
    run = mc.train(rows, model=base, max_steps=20, **MODES[mode], **QUICK)
    tested, margins = stored_margins(run, "test")
    wanted = made.margins_by(run.folder, rows.iloc[tested], made.two_texts if kind == "encoder" else made.one_text)
    np.testing.assert_allclose(margins, wanted, rtol=2e-3, atol=2e-3)
    assert run.splits["test"].accuracy == (wanted > 0).mean() and len(run.splits["test"].groups) <= 3
    assert not any(isinstance(value, list) for value in run.record["hyperparameters"].values())
    predicted = mc.load_result(run.folder).predict(rows.iloc[tested])
    np.testing.assert_allclose(predicted["probability_chosen"], torch.tensor(wanted).sigmoid(), atol=2e-3)


def test_a_users_loss_gets_a_logit_for_each_side():
    class Plain(mc.GroupTrainer):
        def example_losses(self, logits, labels):
            return F.cross_entropy(logits, labels, reduction="none")

    flags = {"model": tiny.save_text_backbone("base"), "max_steps": 5, **QUICK}
    ours, erm = (stored_margins(mc.train(made.pairs(), loss=loss, **flags), "test")[1] for loss in (Plain, "erm"))
    np.testing.assert_allclose(ours, erm, rtol=1e-3, atol=1e-3)


def with_even_test_rows(**options):
    parts = {"train": made.pairs(900, **options), "validation": made.pairs(200, seed=1, **options)}
    parts["test"] = made.pairs(400, clear=options["clear"], seed=2)
    return pd.concat([rows.assign(split=name) for name, rows in parts.items()], ignore_index=True)


def on_unclear_pairs(result, style=str):
    """How often the longer answer wins, where nothing else tells them apart."""
    rows = made.pairs(200, longer=1, clear=0, seed=3)
    return (result.predict(rows.assign(chosen=rows["chosen"].map(style)))["prediction"] == "chosen").mean()


def test_length_is_trained_out_by_name_by_repair_and_unasked():
    rows, base = with_even_test_rows(longer=0.9, clear=0.7), tiny.save_sentence_encoder("base")
    erm = mc.train(rows, model=base, loss="auto", shortcuts=[], **FROZEN)
    assert on_unclear_pairs(erm) > 0.9 and erm.record["selection"]["rule"] == "plain"
    cured = [mc.train(rows, model=base, loss="auto", shortcuts=named, **FROZEN) for named in (["length"], None)]
    for result in (*cured, mc.repair(erm, rows, shortcuts=["length"], **FROZEN)):
        assert [cue.spec for cue in result.verdict.trained_out] == ["length"] and result.verdict.outcome == "better"
        assert 0.2 < on_unclear_pairs(result) < 0.8


@pytest.mark.parametrize("longer", [1.0, 0.9])
def test_length_stays_where_it_is_all_that_is_preferred(longer):
    rows = made.pairs(900, longer=longer, clear=0)
    run = mc.train(rows, model=tiny.save_sentence_encoder("base"), loss="auto", **FROZEN)
    assert run.verdict.trained_out == [] and on_unclear_pairs(run) > 0.9


def test_formatting_is_trained_out_though_no_pair_goes_against_it():
    rows = made.pairs(600, clear=0.6).assign(chosen=lambda rows: "- " + rows["chosen"])
    unclear, base = made.pairs(200, clear=0, seed=3), tiny.save_sentence_encoder("base")
    listed = unclear.assign(chosen="- " + unclear["chosen"])
    plain, cured = (
        mc.train(rows, model=base, loss="auto", shortcuts=named, **FROZEN) for named in ([], ["formatting"])
    )
    assert (plain.predict(listed)["prediction"] == "chosen").mean() > 0.9
    assert 0.3 < (cured.predict(listed)["prediction"] == "chosen").mean() < 0.7


def test_a_repair_keeps_the_rerankers_bias_and_takes_counter_examples():
    rows, failures = made.pairs(200, longer=0.9), made.pairs(20, longer=0, seed=5)
    fixed = mc.repair(made.save_reranker("model"), rows, counter_examples=failures, shortcuts=[], **FROZEN)
    assert fixed.model.classifier.bias.item() == 3 and fixed.verdict.on_counter_examples


def test_pairs_that_truncation_makes_identical_are_counted():
    rows = made.pairs(60)
    rows.loc[:9, ["chosen", "rejected"]] = "a " * 40 + rows.loc[:9, ["chosen", "rejected"]]
    found = mc.audit(made.save_reranker("model"), rows, discover=False)
    assert found.splits["all"]["ties"] == 10
    with pytest.raises(ValueError, match="no pair's answers differ"):
        mc.train(rows, model=made.save_decoder("decoder"), max_length=3, **FROZEN)


def test_the_pairs_of_one_prompt_stay_in_one_split():
    rows = made.pairs(200).assign(prompt=[f"the film {number // 4}" for number in range(200)])
    run = mc.train(rows, model=tiny.save_text_backbone("base"), max_steps=2, **FROZEN)
    assert set(np.unique(stored_margins(run, "test")[0] // 4, return_counts=True)[1]) == {4}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"loss": "jtt"}, "needs classes"),
        ({"tune_threshold": True}, "no threshold"),
        ({"shortcuts": "position"}, "only a judge"),
        ({"shortcuts": "length"}, "no pair goes against it"),
        ({"shortcuts": "words:film"}, "needs texts"),
        ({"shortcuts": "phrases:flatery"}, "flattery"),
        ({"model": "bag-of-words"}, "holds preference input"),
    ],
)
def test_what_pairs_cannot_have_is_refused(flags, message):
    with pytest.raises(ValueError, match=message):
        mc.train(made.pairs(longer=1), **{"model": tiny.save_text_backbone("base")} | flags, **QUICK)


@pytest.mark.parametrize(
    "message", [{"from": "gpt", "value": "good"}, {"role": "assistant", "content": [{"text": "a"}]}]
)
def test_messages_of_another_form_are_refused(message):
    with pytest.raises(ValueError, match="Cannot read the messages of 'chosen' in data row 1"):
        mc.audit(dataset=write_jsonl(pd.DataFrame({"chosen": [[message]] * 2, "rejected": [[message]] * 2})))


def test_a_classifier_of_two_classes_is_no_reward_model():
    with pytest.raises(ValueError, match="compared by one score"):
        mc.audit(tiny.text_model(), made.pairs(), processing_class=tiny.tokenizer())


def test_a_pushed_model_has_a_card_that_runs_and_no_row(hub, logged_in):
    rows = made.pairs(200, longer=0.8).map("{} zqxmarker".format)
    flags = ["--dataset", write_jsonl(rows), "--model", tiny.save_text_backbone("base"), "--freeze_backbone"]
    assert main(["train", *flags, "--shortcut", "length", "--push_to_hub", "--output_dir", "reward"]) == 0
    (repo,) = hub.repos.values()
    assert not any(b"zqxmarker" in content for files in repo.commits.values() for content in files.values())
    card = Path("reward/README.md").read_text()
    *lines, call = re.findall(r"```python\n(.*?)\n```", card, re.DOTALL)[0].split("\n")
    exec("\n".join(lines), names := {})
    assert eval(call, names)[0]["label"] in ("chosen", "rejected") and "as a reward model" in card
    assert main(["predict", "--model", "reward", "--dataset", "pairs.jsonl", "--output_file", "out.csv"]) == 0
    margins = made.margins_by("reward", rows, made.two_texts)
    np.testing.assert_allclose(logit(pd.read_csv("out.csv")["probability_chosen"]), margins, atol=2e-3)


def test_a_sweep_of_losses_on_pairs():
    flags = ["--dataset", write_jsonl(made.pairs()), "--model", tiny.save_text_backbone("base"), "--freeze_backbone"]
    assert main(["sweep", *flags, "--loss", "erm", "sd", "--trials", "3", "--seeds", "0", "--max_steps", "40"]) == 0
    assert (pd.read_csv("runs/sweep/table.csv")["accuracy_mean"] > 0.6).tolist() == [True, True]
