"""`auto` on words, columns, colours, descriptions and marked rows, and what its verdict says of those it leaves."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from PIL import Image
from transformers import AutoModel, SiglipConfig, SiglipImageProcessor, SiglipModel

import hf_margctrl as mc
from hf_margctrl.cli import main
from hf_margctrl.data.modalities import MODALITIES
from hf_margctrl.errors import InputError
from hf_margctrl.models.encoders import Encoder
from hf_margctrl.repairing.choice import Judge
from hf_margctrl.repairing.verdict import verdict_on
from hf_margctrl.results.predictions import SplitPredictions
from tests import tiny
from tests.auto.features import draw

HEAD = {"freeze_backbone": True, "budget": 6, "discover": False}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return tiny.save_sentence_encoder(tmp_path_factory.mktemp("encoder"))


def reviews(n_rows, agreement, cues=("very very book", "it was film"), seed=0):
    """Each of five words tells the class three times in four, which allows 90% in every group."""
    generator, labels = np.random.default_rng(seed), np.arange(n_rows) % 2
    topics = labels ^ (generator.random(n_rows) >= agreement)
    words = np.array(["bad", "good"])[labels[:, None] ^ (generator.random((n_rows, 5)) < 0.25)]
    texts = [f"{cues[topic]} {' '.join(own)}".strip() for topic, own in zip(topics, words, strict=True)]
    texts = [f"{text} {seed}x{number}" for number, text in enumerate(texts)]
    return pd.DataFrame({"text": texts, "label": np.array(["neg", "pos"])[labels]}), topics


def worst_group(run, rows, values):
    is_right = run.predict(rows.drop(columns="label"))["prediction"] == rows["label"].astype(str)
    return is_right.groupby([rows["label"], values]).mean().min()


def test_a_phrase_that_no_row_goes_against_is_dealt_out_whole_and_judged_by_edits(encoder):
    cues = ("", "it was a film")
    run = mc.train(reviews(600, 1.0, cues)[0], model=encoder, loss="auto", **HEAD)
    assert [cue.spec for cue in run.verdict.trained_out] == ["words:it was a film"]
    assert (run.verdict.outcome, run.verdict.edited) == ("better", True)
    assert worst_group(run, *reviews(600, 0.5, cues, seed=1)) > 0.8


def test_a_description_names_the_shortcut(encoder):
    run = mc.train(reviews(800, 0.95)[0], model=encoder, shortcuts="concept:film|book", concept_model=encoder, **HEAD)
    assert [cue.spec for cue in run.verdict.trained_out] == ["concept:film|book"]
    assert run.verdict.groups == "model-labelled" and worst_group(run, *reviews(600, 0.5, seed=1)) > 0.8


@pytest.mark.parametrize(
    ("classes", "spec"), [(["bad", "good"], "concept:a good film"), (["a bad book", "a good book"], "concept:good|bad")]
)
def test_a_description_that_restates_the_label_is_refused(encoder, classes, spec):
    rows = reviews(100, 0.9)[0].replace({"label": dict(zip(["neg", "pos"], classes, strict=True))})
    with pytest.raises(InputError, match="restates the class"):
        mc.train(rows, model=encoder, shortcuts=spec, concept_model=encoder, **HEAD)


def saved_siglip(seed):
    torch.manual_seed(seed)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    text = sizes | {"vocab_size": 15, "max_position_embeddings": 8, "bos_token_id": 2, "eos_token_id": 3}
    model = SiglipModel(SiglipConfig(text_config=text, vision_config=sizes | {"image_size": 32})).eval()
    processor, tokenizer = SiglipImageProcessor(size={"height": 32, "width": 32}), tiny.tokenizer()
    tokenizer.model_input_names = tokenizer.init_kwargs["model_input_names"] = ["input_ids"]
    for part in (model, processor, tokenizer):
        part.save_pretrained("siglip")
    return model, processor, tokenizer


def test_images_and_descriptions_are_compared_as_their_model_does():
    model, processor, tokenizer = saved_siglip(0)
    paths, words = (
        sorted(Path(tiny.write_image_folder(Path("photos"), 4)).glob("*.png")),
        ["a film", "a very good book"],
    )
    tokens = tokenizer(words, padding="max_length", max_length=8, return_tensors="pt")
    with torch.no_grad():
        theirs = model(**tokens, **processor(list(map(Image.open, paths)), return_tensors="pt"))
    ours = Encoder("siglip", MODALITIES["image"])
    images = ours.of_rows([{"image": {"path": str(path.resolve()), "bytes": None}} for path in paths])
    np.testing.assert_allclose(
        images @ ours.of_descriptions(words).T, theirs.image_embeds @ theirs.text_embeds.T, atol=0.01
    )


def test_an_encoder_is_loaded_again_only_for_new_rows_or_new_weights(monkeypatch):
    loads, load = [], AutoModel.from_pretrained
    monkeypatch.setattr(AutoModel, "from_pretrained", lambda *own, **more: loads.append(1) or load(*own, **more))
    paths = sorted(Path(tiny.write_image_folder(Path("photos"), 4)).resolve().glob("*.png"))

    def embedded(n_rows):
        encoder = Encoder("siglip", MODALITIES["image"])
        images = encoder.of_rows([{"image": {"path": str(path), "bytes": None}} for path in paths[:n_rows]])
        return images[:2] @ encoder.of_descriptions(["a film"]).T

    saved_siglip(1)
    first = embedded(2)
    assert np.array_equal(embedded(2), first) and len(loads) == 1
    assert np.array_equal(embedded(3), first) and len(loads) == 2
    saved_siglip(2)
    assert not np.allclose(embedded(2), first, atol=1e-3)


def vectors(n_rows, **drawn):
    features, labels, places = draw(n_rows, **drawn)
    return pd.DataFrame({"inputs": list(features), "label": labels}), places


def test_a_column_that_gives_the_class_away_is_found():
    rows, places = vectors(1500, loudness=2.5)  # too quiet to infer
    run = mc.train(
        rows.assign(site=np.array(["a", "b"])[places]), model="linear", loss="auto", budget=6, discover=False
    )
    assert [cue.spec for cue in run.verdict.trained_out] == ["column:site"]
    assert worst_group(run, *vectors(2000, agreement=0.5, loudness=2.5, seed=1)) > 0.88


def test_with_no_proven_cue_a_whole_model_is_tried_against_the_one_that_tells_most():
    rows, places = vectors(300, agreement=1.0)
    rows["site"] = np.where((places == 0) & (np.arange(300) % 2 == 0), "a", "b")
    run = mc.train(rows, model="mlp", loss="auto", max_steps=2, discover=False)
    assert " values in " in run.record["auto"]["candidates"][-1]["name"]  # the loud cluster, not the weaker column


def test_a_small_mark_is_dealt_out_of_images():
    def photos(folder, n_rows, agreement):
        generator, labels = np.random.default_rng(n_rows), np.arange(n_rows) % 2
        marks = labels ^ (generator.random(n_rows) >= agreement)
        Path(folder).mkdir()
        for row, (label, mark) in enumerate(zip(labels, marks, strict=True)):
            pixels = np.full((32, 32, 3), 110 + 12 * label + generator.normal(0, 4)).astype(np.uint8)
            pixels[:10, :10] = (255, 0, 0) if mark else pixels[-1, -1]
            Image.fromarray(pixels).save(f"{folder}/{row}.png")
        return pd.DataFrame({"image": [f"{folder}/{row}.png" for row in range(n_rows)], "label": labels}), marks

    run = mc.train(photos("seen", 240, 1.0)[0], model=tiny.save_image_backbone("resnet"), loss="auto", **HEAD)
    assert [cue.name.split(" on ")[0] for cue in run.verdict.trained_out] == ["vivid red"]
    assert worst_group(run, *photos("unseen", 120, 0.5)) > 0.7 > 0.2 > run.verdict.erm.worst_group_accuracy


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


def test_erm_does_not_stand_alone_beside_a_suspect(capsys):
    rows, places = vectors(600, agreement=1.0)
    rows.assign(site=np.array(["a", "b"])[places]).to_parquet("rows.parquet")
    assert main(["train", "--dataset", "rows.parquet", "--model", "linear", "--loss", "auto", "--budget", "3"]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "ERM was best" in printed and "This does not clear the model" in printed
    assert "too few rows go against it" in printed and "--shortcut column:site" in printed


@pytest.mark.parametrize(("n_given_up", "outcome"), [(10, "better"), (50, "indistinguishable")])
def test_better_is_withheld_when_a_part_of_a_class_loses_more_than_the_worst_group_gains(n_given_up, outcome):
    """Of 1,000 rows, the first 200 are the worst group and gain 20 points. The last 100 are a subtype."""
    place, labels = np.arange(1000), np.zeros(1000, dtype=int)

    def scored(is_wrong):
        groups = {"cue": pa.array(np.where(place < 200, "unusual", "usual"))}
        known = {"row_ids": pa.array(place.astype(str)), "labels": labels, "label_names": ["cat", "dog"]}
        return SplitPredictions(**known, predictions=is_wrong.astype(int), logits=None, group_columns=groups)

    verdict = verdict_on(
        scored((place < 40) | (place >= 1000 - n_given_up)),
        scored(place < 80),
        reference="erm",
        is_unchanged=False,
        split="test",
        groups="model-labelled",
        parts=Judge.of_classes((place >= 900).astype(int)),
    )
    assert (verdict.outcome, verdict.is_withheld) == (outcome, outcome != "better")
    assert f"100 similar rows of the class cat, which go from 100.0% to {100 - n_given_up}.0%" in verdict.text


def test_a_plain_run_searches_every_row_with_predictions_that_did_not_see_it(encoder):
    rows, _ = reviews(600, 0.95, ("", "it was a film"))
    search = mc.train(rows, model=encoder, freeze_backbone=True).record.shortcuts
    assert (search.split, search.found_on + search.measured_on) == ("all", 600)
    assert search.found[0].spec == "words:it was a film" and search.found[0].confirmation.flipped > 10
