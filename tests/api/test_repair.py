"""`repair`, and `train` with named shortcuts."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from transformers import pipeline

import hf_margctrl as mc
from hf_margctrl.cli import main
from tests import tiny
from tests.api import signed
from tests.auto.features import draw

SPEC = f"words:{signed.PHRASE}"
HEAD = {"freeze_backbone": True, "discover": False}


def vectors(n_rows, **drawn):
    features, labels, places = draw(n_rows, **drawn)
    return pd.DataFrame({"inputs": list(features), "label": labels, "place": np.array(["land", "sea", "air"])[places]})


def worst_by_place(result, frame):
    is_right = result.predict(frame[["inputs"]])["prediction"].astype(int) == frame["label"]
    return is_right.groupby([frame["label"], frame["place"]]).mean().min()


@pytest.fixture(scope="module")
def biased_mlp():
    return mc.train(vectors(2000).drop(columns="place"), model="mlp", max_steps=8, select="last", discover=False)


def test_a_found_phrase_is_trained_out_and_judged_against_the_given_model(leaning, fixed, fresh):
    before, after = signed.worst_group(leaning, fresh), signed.worst_group(fixed, fresh)
    assert before < 0.3 and after > 0.75
    verdict = fixed.verdict
    assert (verdict.outcome, verdict.reference) == ("better", "given")
    assert "the given model" in verdict.text and "ERM" not in verdict.text
    assert verdict.reliance[0].before.rate > 0.5 > 0.15 > verdict.reliance[0].after.rate
    assert [(cue.spec, cue.cures) for cue in verdict.trained_out] == [(SPEC, ["randomised"])]
    assert any(trial["name"].startswith("Halfway") for trial in fixed.record["auto"]["candidates"])


def test_with_nothing_named_it_finds_the_phrase_unless_that_is_called_honest(leaning, frame, fresh):
    assert signed.worst_group(mc.repair(leaning, frame, **HEAD), fresh) > 0.7
    assert not mc.repair(leaning, frame, not_shortcut=SPEC, **HEAD).verdict.trained_out
    spared = mc.repair(leaning, frame, not_shortcuts=["words:iphone"], **HEAD)
    assert signed.worst_group(spared, fresh) == signed.worst_group(leaning, fresh)


@pytest.mark.parametrize("named", [None, SPEC])
def test_without_a_shortcut_the_weights_are_kept_to_the_bit(fresh, named):
    sound = mc.train(signed.reviews(agreement=0.5), model="bag-of-words", max_steps=60, discover=False)
    kept = mc.repair(sound, fresh, shortcuts=named, discover=False, max_steps=10)
    assert (kept.verdict.outcome, kept.verdict.is_unchanged) == ("indistinguishable", not named)
    assert named or ("unchanged" in kept.verdict.text and "left as it is" in kept._repr_html_())
    torch.testing.assert_close(*(mc.load_model(one.folder).state_dict() for one in (sound, kept)), rtol=0, atol=0)


def test_features_that_cluster_by_the_models_own_decision_are_no_shortcut():
    """As in any fine-tuned model: here its decision is right 4 times in 5, and what is left of the evidence is weak."""
    generator, labels = np.random.default_rng(0), np.arange(2000) % 2
    decisions = labels ^ (generator.random(2000) < 0.2)
    inputs = generator.normal(size=(2000, 8)) + np.outer(decisions - 0.5, 8 * np.eye(8)[0])
    inputs[:, 1] += 0.9 * (labels - 0.5)
    rows = pd.DataFrame({"inputs": list(inputs), "label": labels})
    given = mc.train(rows, model="linear", max_steps=100, discover=False)
    kept = mc.repair(given, rows.drop(index=0), **HEAD)
    assert kept.verdict.is_unchanged
    pd.testing.assert_frame_equal(kept.predict(rows), given.predict(rows), atol=1e-5)


def test_repairing_a_frozen_run_reads_the_features_that_its_training_cached(tmp_path, monkeypatch):
    rows, backbone = pd.DataFrame(tiny.reviews(200)), tiny.save_text_backbone(tmp_path / "backbone")
    given = mc.train(rows, model=backbone, max_steps=3, **HEAD)
    monkeypatch.setattr("hf_margctrl.data.row_cache._Shards.fill", lambda *_: pytest.fail("The backbone ran again."))
    assert mc.repair(given, rows, shortcuts="column:topic", heat_maps=False, **HEAD).verdict.reference == "given"


def test_a_class_that_the_new_data_lacks_is_still_known():
    three = signed.reviews(1500, classes=("neg", "pos", "spam"))
    given = mc.train(three, model="bag-of-words", max_steps=80, select="last", discover=False)
    fixed = mc.repair(given, three[three["label"] != "spam"], shortcuts=SPEC, discover=False)
    spam = three[three["label"] == "spam"]
    before, after = ((one.predict(spam)["prediction"] == "spam").mean() for one in (given, fixed))
    assert not fixed.verdict.is_unchanged and before > 0.7 and after > before - 0.05


@pytest.mark.parametrize("mode", [{}, {"lora": True}, {"freeze_backbone": True}], ids=["full", "lora", "frozen"])
def test_an_object_keeps_its_label_names_and_order_and_is_not_changed(mode):
    model, tokenizer, rows = tiny.text_model().train(), tiny.tokenizer(), pd.DataFrame(tiny.reviews(200))
    model.config.id2label, model.config.label2id = {0: "POS", 1: "NEG"}, {"POS": 0, "NEG": 1}
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    fixed = mc.repair(
        model, rows, processing_class=tokenizer, shortcuts="words:film,book", max_steps=3, max_length=8, **mode
    )
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model.training and tokenizer.model_max_length == 32 and not list(Path().iterdir())

    classify = pipeline("text-classification", str(fixed.save("fixed")))
    assert classify.model.config.id2label == {0: "POS", 1: "NEG"} and not fixed.verdict.is_unchanged
    stored = pd.read_parquet("fixed/predictions.parquet")
    answers = classify(rows["text"][stored["row_id"].astype(int)].tolist(), truncation=True)
    assert [answer["label"].lower() for answer in answers] == stored["prediction"].tolist()


@pytest.mark.parametrize("filled", [2000, 40, 0], ids=["a whole column", "40 marked rows", "nothing named"])
def test_a_shortcut_in_vectors(biased_mlp, filled):
    rows, test = vectors(2000, seed=3), vectors(3000, agreement=0.5, seed=2)
    rows.loc[filled:, "place"] = None
    named = {"shortcuts": "column:place"} if filled else {}
    fixed = mc.repair(biased_mlp, rows, **named, **HEAD)
    assert worst_by_place(biased_mlp, test) < 0.5 and worst_by_place(fixed, test) > 0.8
    assert fixed.verdict.groups == ("given" if filled == 2000 else "model-labelled")


def test_a_stored_slice_is_trained_out_of_another_model_too(biased_mlp):
    test = vectors(3000, agreement=0.5, seed=2)
    mc.audit(biased_mlp, test.drop(columns="place"), output_dir="audit")
    first = json.loads(Path("audit/results.json").read_text())["shortcuts"]["found"][0]
    assert (first["kind"], first["spec"]) == ("slice", "found:audit#1")
    run = mc.train(vectors(1000, seed=3), shortcuts=first["spec"], loss="group-dro", max_steps=2)
    assert run.record["group_labels"]["training"] == "label x shortcut"


def test_naming_a_shortcut_implies_auto_or_supplies_groups_and_keeps_the_split(frame, fresh, leaning):
    auto = mc.train(frame, model="bag-of-words", shortcuts=SPEC, max_steps=40, discover=False)
    assert (
        auto.record["method"] == "auto" and auto.verdict.outcome == "better" and signed.worst_group(auto, fresh) > 0.75
    )
    dro = mc.train(frame, model="bag-of-words", shortcut="regex:(?i)i.hone", loss="group-dro", max_steps=2)
    assert dro.record["group_labels"]["training"] == "label x shortcut"
    held_out = frame.iloc[
        pd.read_parquet(dro.folder / "predictions.parquet").query("split == 'test'")["row_id"].astype(int)
    ]
    sizes = pd.crosstab(held_out["label"], held_out["review"].str.contains("iPhone")).to_numpy().ravel()
    assert dro.splits["test"].groups.to_pandas()["n"].tolist() == sizes.tolist()
    assert len({one.splits["test"].fingerprint for one in (auto, dro, leaning)}) == 1


def test_train_says_that_it_replaces_a_head(tmp_path, capsys):
    tiny.text_model(3).save_pretrained("classifier")
    tiny.tokenizer().save_pretrained("classifier")
    flags = ["--dataset", tiny.write_csv(Path("rows.csv"), tiny.reviews()), "--max_steps", 1, "--discover", "false"]
    for model, has_head in (("classifier", True), (tiny.save_text_backbone("encoder"), False)):
        assert tiny.train(tmp_path / f"from-{model}", *flags, "--model", model)["model"]["replaced_head"] == has_head
        assert ("use `repair`" in capsys.readouterr().err) == has_head


def test_each_suggested_command_runs_as_printed(leaning, frame, fresh, capsys):
    frame.rename(columns={"label": "mood"}).to_csv("my reviews.csv", index=False)
    data = ["--dataset", "my reviews.csv", "--label_column", "mood"]
    assert main(["audit", "--model", str(mc.load_result(leaning.folder).save("model")), *data]) == 0
    printed = shlex.split(capsys.readouterr().out.partition("train it out with: hf-margctrl ")[2].splitlines()[0])
    assert main([*printed, "--max_steps", "20"]) == 0
    assert f'Trained out: contains "{signed.PHRASE}"' in capsys.readouterr().out
    assert signed.worst_group(mc.load_result("runs/my-reviews.csv-repair"), fresh) > 0.7
    assert (
        main(
            [
                "repair",
                "--model",
                "model",
                *data,
                "--shortcut",
                "found:runs/audit#1",
                "--freeze_backbone",
                "--output_dir",
                "again",
            ]
        )
        == 0
    )
    assert main(["compare", "model", "again"]) == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--shortcut iphone", "one of these forms"),
        ("--shortcut words:,", "names no word"),
        ("--shortcut words:andriod", "the same in every row"),
        ("--shortcut regex:(", "not a regular expression"),
        ("--shortcut column:sit", "Did you mean 'site'"),
        ("--shortcut found:nowhere#1", "has no results.json"),
        ("--shortcut found:{audit}#9", "Unknown rank"),
        ("--shortcut words:iphone --not_shortcut words:iPhone", "Leave one of them out"),
        ("--label_map neg=pos", "exactly one of them"),
        ("--label_map neg=negg", "Did you mean 'neg'"),
        ("--loss sd", "Unknown flag"),
        ("--select last", "repair chooses for itself"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(leaning, frame, found, capsys, flags, message):
    frame.assign(site="a").to_csv("rows.csv", index=False)
    flags = flags.format(audit=found.folder).split()
    assert main(["repair", "--model", str(leaning.folder), "--dataset", "rows.csv", *flags]) == 2
    assert message in capsys.readouterr().err.splitlines()[-1] and not Path("runs").exists()
