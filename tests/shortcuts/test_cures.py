"""Each cure, named or found, judged on fresh rows in which the cue tells nothing."""

import io
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from transformers import AutoModel, AutoTokenizer, pipeline

import hf_margctrl as mc
from hf_margctrl.cli import main
from hf_margctrl.errors import InputError
from hf_margctrl.shortcuts.families import NAMES
from tests import tiny
from tests.shortcuts.made import (
    HEAD,
    photos,
    plain,
    reviews,
    subjects,
    vectors,
    worst_group,
)

SIGNED = ("", "it was a film")


class SeesTheMiddle:
    """In place of the model that finds subjects."""

    def __init__(self, name):
        pass

    def attention(self, inputs):
        distances = np.abs(np.indices((12, 12)) - 5.5).max(axis=0)
        return np.tile(-distances, (len(inputs), 1, 1))


def test_a_phrase_that_no_row_goes_against_is_randomised_and_the_verdict_rests_on_edits(encoder):
    run = mc.train(reviews(600, 1.0, SIGNED)[0], model=encoder, loss="auto", **HEAD)
    verdict = run.verdict
    assert [(cue.spec, cue.cures) for cue in verdict.trained_out] == [("words:it was a film", ["randomised"])]
    assert (verdict.outcome, verdict.rests_on, verdict.has_too_few) == ("better", "edits", True)
    assert verdict.text.startswith("On the 120 test rows as they are") and "Too few" in verdict.text
    assert worst_group(run, *reviews(600, 0.5, SIGNED, seed=1)) > 0.8


def test_an_empty_list_removes_nothing(encoder):
    run = mc.train(reviews(600, 1.0, SIGNED)[0], model=encoder, loss="auto", shortcuts=[], **HEAD)
    assert run.verdict.outcome == "erm" and worst_group(run, *reviews(600, 0.5, SIGNED, seed=1)) < 0.5


@pytest.mark.parametrize(
    ("spec", "cues"),
    [
        ("words:it was a film", SIGNED),
        ("regex:(?i)it was a \\w+", SIGNED),
        ("boilerplate", ("", "From: film\nTo: book\n\n")),
    ],
)
def test_what_is_removed_is_gone_under_a_stock_pipeline(encoder, spec, cues):
    run = mc.train(reviews(400, 1.0, cues)[0], model=encoder, shortcuts=spec, output_dir="run", **HEAD)
    with_it, without = pipeline("text-classification", "run")([f"{cues[1]} bad bad good bad", "bad bad good bad"])
    assert with_it == pytest.approx(without) and without["label"] == "neg"
    assert run.verdict.outcome == "better" and worst_group(run, *reviews(400, 0.5, cues, seed=1)) > 0.8


def test_a_repair_needs_no_labels_for_a_family_and_leaves_other_senses_alone():
    texts = [f"{text} in {name}" for text, name in zip(plain(600)["text"], ["Iraq", "India"] * 300, strict=True)]
    backbone = tiny.save_text_backbone("backbone", texts=[*texts, "turkey china roast fine country from ."])
    rows = plain(600).assign(text=texts)
    given = mc.train(rows, model=backbone, max_steps=40, learning_rate=0.01, discover=False, heat_maps=False)
    fixed = mc.repair(given, plain(200, 1)[["text"]], shortcuts="family:countries", output_dir="fixed", **HEAD)
    probes = ["the w20 in Iraq", "the w20 in India", "the w20 in Turkey", "the roast turkey w3", "fine china w30"]
    before, after = (
        [answer["score"] if answer["label"] == "positive" else 1 - answer["score"] for answer in classify(probes)]
        for classify in (pipeline("text-classification", str(folder)) for folder in (given.folder, "fixed"))
    )
    assert abs(before[0] - before[1]) > 0.5 and after[:3] == pytest.approx([after[0]] * 3, abs=1e-5)
    assert after[3:] == pytest.approx(before[3:], abs=1e-5)
    assert (
        fixed.verdict.chosen is None and "no labels" in fixed.verdict.text and fixed.verdict.reliance[0].after.rate == 0
    )


def test_a_cue_that_cannot_be_edited_needs_labels(encoder):
    given = mc.train(reviews(100, 0.9)[0], model=encoder, max_steps=2, freeze_backbone=True, discover=False)
    with pytest.raises(InputError, match="needs labels"):
        mc.repair(given, plain()[["text"]], shortcuts="length")


@pytest.mark.parametrize("flags", [{"shortcuts": "background"}, {"loss": "auto"}], ids=["named", "found"])
def test_backgrounds_are_swapped_though_no_row_goes_against_them(monkeypatch, flags):
    monkeypatch.setattr("hf_margctrl.models.subjects.SubjectFinder", SeesTheMiddle)
    run = mc.train(
        subjects("seen", 200, 1.0)[0], model=tiny.save_image_backbone("resnet"), concept_model="none", **flags, **HEAD
    )
    assert ("background", ["randomised"]) in [(cue.spec, cue.cures) for cue in run.verdict.trained_out]
    assert run.verdict.outcome == "better" and worst_group(run, *subjects("unseen", 120, 0.5)) > 0.8


@pytest.mark.parametrize("names", [("forest", "sea"), ("0", "1")])
def test_a_background_stays_where_the_classes_may_mean_it(monkeypatch, names):
    monkeypatch.setattr("hf_margctrl.models.subjects.SubjectFinder", SeesTheMiddle)
    rows = subjects("seen", 200, 1.0)[0].replace({"label": dict(zip(("crow", "gull"), names, strict=True))})
    run = mc.train(rows, model=tiny.save_image_backbone("resnet"), loss="auto", concept_model="none", **HEAD)
    assert run.verdict.outcome == "erm" and "background" in [found.spec for found in run.verdict.suspects]
    assert "ERM was best" in run.verdict.text and "This does not clear the model" in run.verdict.text


def test_a_small_mark_is_randomised():
    run = mc.train(photos("seen", 240, 1.0)[0], model=tiny.save_image_backbone("resnet"), loss="auto", **HEAD)
    assert ["red" in cue.name and "top left" in cue.name for cue in run.verdict.trained_out] == [True]
    assert worst_group(run, *photos("unseen", 120, 0.5)) > 0.7 and run.verdict.outcome == "better"


def test_a_few_counter_examples_undo_a_shortcut_that_nothing_else_could(capsys):
    rows, failures = vectors(1500, agreement=1.0)[0], vectors(40, agreement=0, seed=5)[0]
    fresh = vectors(2000, agreement=0.5, seed=1)
    given = mc.train(rows, model="linear", loss="auto", budget=6, discover=False, output_dir="given")
    for name, table in {"rows": rows, "failures": failures}.items():
        table.to_parquet(f"{name}.parquet")
    flags = ["--dataset", "rows.parquet", "--counter_examples", "failures.parquet", "--output_dir", "fixed"]
    assert main(["repair", "--model", "given", *flags]) == 0
    trained = mc.train(rows, model="linear", counter_examples=failures, budget=6, discover=False)
    assert worst_group(given, *fresh) < 0.2
    for run in (mc.load_result("fixed"), trained):
        assert worst_group(run, *fresh) > 0.7 and (run.verdict.outcome, run.verdict.rests_on) == (
            "better",
            "counter-examples",
        )


def test_the_rows_most_worth_labelling_are_written_and_read_back(encoder, capsys):
    rows = reviews(600, 1.0, ("", "film"))[0]
    rows["text"] = rows["text"].str.replace(r"^film (\w+ \w+)", r"\1 film", regex=True)
    rows.to_csv("rows.csv", index=False)
    mc.train(rows, model=encoder, freeze_backbone=True, discover=False, output_dir="given")
    rows.assign(text=rows["text"] + " a").to_csv("new.csv", index=False)
    assert main(["audit", "--model", "given", "--dataset", "new.csv", "--zero_shot_model", "none"]) == 0
    command = shlex.split(capsys.readouterr().out.rpartition("and run: hf-margctrl ")[2])
    assert main(command) == 2 and "--counter_examples" in capsys.readouterr().err
    table = pd.read_csv(path := command[command.index("--counter_examples") + 1])
    table["label"] = np.where(table["text"].str.count("good") > table["text"].str.count("bad"), "pos", "neg")
    table.to_csv(path, index=False)
    assert len(table) == 40 and main([*command, "--freeze_backbone", "--output_dir", "fixed"]) == 0
    assert worst_group(mc.load_result("fixed"), *reviews(600, 0.5, ("", "film"), seed=1)) > 0.6


def test_case_65_a_laboratory_test_stays_and_is_listed():
    generator = np.random.default_rng(0)
    is_ill = generator.random(3000) < 0.5
    rows = pd.DataFrame({sign: generator.normal(0.5 * is_ill) for sign in ("fever", "pulse", "age")})
    rows["assay"] = np.where(is_ill == (generator.random(3000) < 0.9), "reactive", "clear")
    run = mc.train(rows.assign(label=np.where(is_ill, "ill", "well")), loss="auto", budget=6, discover=False)
    assert run.verdict.outcome == "erm" and run.splits["test"].accuracy > 0.87
    assert run.verdict.suspects[0].spec == "column:assay" and run.verdict.suspects[0].question


def test_a_subtype_of_one_class_is_no_shortcut():
    generator, labels = np.random.default_rng(0), np.arange(2000) % 2
    features, is_subtype = generator.normal(size=(2000, 24)), (labels == 1) & (generator.random(2000) < 0.2)
    features[:, 0] += np.where(is_subtype, 0.2, 3 * labels - 1.5)
    features[:, 1] += 5 * is_subtype
    run = mc.train(pd.DataFrame({"inputs": list(features), "label": labels}), loss="auto", budget=6, discover=False)
    assert not run.verdict.trained_out


@pytest.mark.parametrize(("n_classes", "agreement"), [(2, 0.99), (4, 0.95)])
def test_a_cue_is_inferred_from_the_few_rows_that_go_against_it(n_classes, agreement):
    rows = vectors(3000, agreement=agreement, n_classes=n_classes)[0]
    run = mc.train(rows, model="linear", loss="auto", budget=8, discover=False)
    fresh, places = vectors(2000, agreement=0, n_classes=n_classes, seed=1)
    assert worst_group(run, fresh, 0 * places) > 0.65


def test_a_script_that_changes_one_class_name_gets_the_same_search(encoder):
    tokenizer = AutoTokenizer.from_pretrained(encoder)

    def tokenised(rows):
        return [{**tokenizer(text), "label": int(label == "pos")} for text, label in rows.to_numpy()]

    model = mc.train(reviews(60, 0.5)[0], model=encoder, freeze_backbone=True, max_steps=1, discover=False).model
    for name, weight in model.named_parameters():
        weight.requires_grad_(name.startswith("classifier"))
    data = {
        key: tokenised(reviews(300, 1.0, SIGNED, seed)[0]) for seed, key in enumerate(("train_dataset", "eval_dataset"))
    }
    trainer = mc.AutoTrainer(model=model, args=tiny.arguments("run"), processing_class=tokenizer, **data)
    trainer.train()
    verdict = trainer.verdict(tokenised(reviews(400, 0.5, SIGNED, seed=2)[0]))
    assert [cue.spec for cue in verdict.trained_out] == ["words:it was a film"] and verdict.chosen.accuracy > 0.85


def test_an_export_cures_a_model_of_another_library():
    (rows, topics), (fresh, _) = reviews(600, 0.97, SIGNED), reviews(600, 0.5, SIGNED, seed=1)
    rows = rows.assign(site=np.array(["a", "=b"])[topics]).set_axis(range(600, 0, -1))

    def accuracy(frame):
        model = make_pipeline(CountVectorizer(), LogisticRegression())
        model.fit(frame["text"], frame["label"], logisticregression__sample_weight=frame.get("weight"))
        return model.score(fresh["text"], fresh["label"])

    edited, weighted = (mc.export(rows, shortcuts=spec) for spec in ("words:it was a film", "column:site"))
    assert edited["text"].equals(rows["text"].str.removeprefix("it was a film ")) and set(edited["weight"]) == {1}
    totals = weighted.groupby(["label", "site"])["weight"].sum()
    assert weighted["text"].equals(rows["text"]) and totals.max() < 1.1 * totals.min()
    assert min(accuracy(edited), accuracy(weighted)) > accuracy(rows) + 0.05
    rows.to_csv("rows.csv", index=False)
    command = ["export", "--dataset", "rows.csv", "--shortcut", "words:it was a film", "--output_file"]
    assert [main([*command, name]) for name in ("rows.csv", "cured.csv")] == [2, 0]
    written = pd.read_csv("cured.csv")
    assert written["text"].tolist() == edited["text"].tolist() and set(written["site"]) == {"a", "'=b"}


def test_a_description_names_the_shortcut(encoder):
    run = mc.train(reviews(800, 0.95)[0], model=encoder, shortcuts="concept:film|book", concept_model=encoder, **HEAD)
    assert [cue.spec for cue in run.verdict.trained_out] == ["concept:film|book"]
    assert worst_group(run, *reviews(600, 0.5, seed=1)) > 0.8


@pytest.mark.parametrize(
    ("classes", "spec"), [(["bad", "good"], "concept:a good film"), (["a bad book", "a good book"], "concept:good|bad")]
)
def test_a_description_that_restates_the_label_is_refused(encoder, classes, spec):
    rows = reviews(100, 0.9)[0].replace({"label": dict(zip(["neg", "pos"], classes, strict=True))})
    with pytest.raises(InputError, match="restates the class"):
        mc.train(rows, model=encoder, shortcuts=spec, concept_model=encoder, **HEAD)


def test_a_column_that_is_no_input_is_adjusted_for():
    rows, places = vectors(1500, loudness=2.5)  # too quiet to infer
    run = mc.train(
        rows.assign(site=np.array(["a", "b"])[places]), model="linear", loss="auto", budget=6, discover=False
    )
    assert [cue.spec for cue in run.verdict.trained_out] == ["column:site"]
    assert worst_group(run, *vectors(2000, agreement=0.5, loudness=2.5, seed=1)) > 0.88


def test_a_cue_that_few_rows_go_against_gets_a_table_whose_marks_are_read_back(capsys):
    rows, places = vectors(600, agreement=0.96)
    rows.to_parquet("rows.parquet")
    assert (
        main(["train", "--dataset", "rows.parquet", "--model", "linear", "--loss", "auto", "--output_dir", "run"]) == 0
    )
    command = shlex.split(capsys.readouterr().out.rpartition("and run: hf-margctrl ")[2])
    assert main(command) == 2 and "is empty. Write in it" in capsys.readouterr().err

    table = pd.read_csv("run/rows_to_mark.csv")
    assert len(table) == 40 and (places != rows["label"])[table["row_id"]].sum() >= 15
    table.assign(mark=np.array(["Land", "sea "])[places[table["row_id"]]]).rename(columns=str.title).to_csv(
        "run/rows_to_mark.csv", sep=";"
    )
    spec = command[command.index("--shortcut") + 1]
    run = mc.train("rows.parquet", model="linear", shortcuts=spec, budget=6, discover=False)
    assert worst_group(run, *vectors(2000, agreement=0.5, seed=1)) > 0.8
    with pytest.raises(InputError, match="Use the data that the rows were taken from"):
        mc.train(rows[::-1].reset_index(drop=True), model="linear", shortcuts=spec)


@pytest.mark.parametrize("model_type", ["bert", "distilbert"])
def test_a_named_part_is_adjusted_for_and_the_texts_are_encoded_apart(model_type):
    def pairs(n_rows, agreement, seed):
        """The same topic or not. The second text's last word mostly gives that away."""
        generator, is_same = np.random.default_rng(seed), np.arange(n_rows) % 2 == 1
        topics, tells = generator.integers(2, size=n_rows), is_same ^ (generator.random(n_rows) >= agreement)
        first, second = (pd.Series(np.array(["film", "book"])[values]) for values in (topics, topics ^ ~is_same))
        second = second.where(generator.random(n_rows) > 0.2, "the")
        rows = {
            "premise": first + [f" {seed}x{row}" for row in range(n_rows)],
            "hypothesis": second + np.where(tells, " good", " bad"),
        }
        return pd.DataFrame(rows | {"label": np.where(is_same, "same", "different")}), tells

    encoder, fresh = tiny.save_sentence_encoder("encoder", model_type), pairs(400, 0.5, 1)
    run = mc.train(pairs(800, 0.9, 0)[0], model=encoder, shortcuts="part:hypothesis", output_dir="run", **HEAD)
    assert worst_group(mc.load_result("run"), *fresh) > 0.7 and run.verdict.trained_out[0].cures == ["adjusted for"]
    assert "hf_margctrl.pipeline" in Path("run/README.md").read_text(encoding="utf-8")

    model, tokenizer = mc.load_model("run"), AutoTokenizer.from_pretrained("run")
    texts = ["a film", "the book was very bad"], ["it was a good book", "good"]
    u, v = (
        torch.stack(
            [
                AutoModel.from_pretrained(encoder)(tokenizer(text, return_tensors="pt").input_ids)[0][0].mean(dim=0)
                for text in side
            ]
        )
        for side in texts
    )
    u, v = (4 * side / side.norm(dim=1, keepdim=True) for side in (u, v))
    expected = model.classifier(torch.cat([u, v, (u - v).abs(), u * v], dim=1))
    torch.testing.assert_close(
        model(**tokenizer(*texts, padding=True, return_tensors="pt")).logits, expected, atol=1e-3, rtol=1e-3
    )
    assert mc.repair(run, fresh[0], shortcuts="words:good", **HEAD).verdict.trained_out


def test_a_repaired_table_model_does_without_the_column_and_so_does_its_export():
    generator, labels = np.random.default_rng(0), np.arange(1200) % 2
    rows = pd.DataFrame({"age": generator.normal(labels), "duration": generator.normal(3 * labels), "label": labels})
    given = mc.train(rows, model="mlp", max_steps=60, discover=False)
    fixed = mc.repair(given, rows, shortcuts="column:duration", budget=2, max_steps=20, output_dir="fixed")
    shuffled = rows.assign(duration=generator.permutation(rows["duration"]))
    after, without = (mc.load_result("fixed").predict(frame) for frame in (shuffled, rows[["age"]]))
    pd.testing.assert_frame_equal(after, without)
    assert (after["prediction"].astype(int) == labels).mean() > 0.66 and fixed.verdict.outcome == "better"
    assert list(mc.export(rows, shortcuts="column:duration")) == ["age", "label", "weight"]


def test_a_given_image_model_loses_its_background_and_an_export_has_the_swapped_images(monkeypatch):
    monkeypatch.setattr("hf_margctrl.models.subjects.SubjectFinder", SeesTheMiddle)
    rows, fresh = subjects("seen", 200, 1.0)[0], subjects("unseen", 120, 0.5)
    given = mc.train(rows, model=tiny.save_image_backbone("resnet"), loss="auto", shortcuts=[], **HEAD)
    fixed = mc.repair(given, rows, shortcuts="background", concept_model="none", **HEAD)
    assert worst_group(fixed, *fresh) > 0.7 > worst_group(given, *fresh)
    rows.to_csv("rows.csv", index=False)
    assert main(["export", "--dataset", "rows.csv", "--shortcut", "background", "--output_file", "cured.parquet"]) == 0
    cured = pd.read_parquet("cured.parquet")
    is_blue = np.array([Image.open(io.BytesIO(cell["bytes"])).getpixel((1, 1))[2] > 130 for cell in cured["image"]])
    assert cured["label"].equals(rows["label"]) and 0.35 < (is_blue == (cured["label"] == "gull")).mean() < 0.65


def test_a_family_is_removed_with_no_rows_at_all():
    tokenizer = tiny.tokenizer([*tiny.WORDS[:7], "iraq", "india", "country"])
    fixed = mc.repair(tiny.text_model(names=NAMES), processing_class=tokenizer, shortcuts="family:countries")
    first, second = pipeline("text-classification", str(fixed.save("fixed")))(["a film in Iraq", "a film in India"])
    assert first == second and fixed.verdict.chosen is None
