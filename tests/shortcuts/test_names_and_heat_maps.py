"""Image cues get the words that fit them, and heat falls where the model really looks."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from transformers import (
    AutoModel,
    SiglipConfig,
    SiglipImageProcessor,
    SiglipModel,
    ViTConfig,
    ViTForImageClassification,
    ViTImageProcessor,
)

import hf_margctrl as mc
from hf_margctrl.data.loading import load_task
from hf_margctrl.data.modalities import MODALITIES
from hf_margctrl.models.classifiers.networks import Network
from hf_margctrl.models.encoders import Encoder
from hf_margctrl.models.pooled import PooledClassifier
from hf_margctrl.report.attribution import Looker
from tests import tiny

GROUNDS = {"water": (30, 60, 200), "a forest": (30, 160, 40)}


class SeesColour:
    """In place of a vision-language model: it knows two colours of ground by name, and all else is noise."""

    width = 8

    def __init__(self, name, modality):
        self.known = GROUNDS | {"a chest drain": (200, 40, 40)}

    def of_rows(self, inputs):
        corners = [Image.open(row["image"]["path"]).getpixel((0, 0)) for row in inputs]
        return np.column_stack(
            [np.array(corners) / 255, np.random.default_rng(len(inputs)).normal(0, 0.1, (len(inputs), 5))]
        )

    def of_descriptions(self, texts):
        noise = [[0, 0, 0, *np.random.default_rng(list(text.encode())).normal(0, 0.3, 5)] for text in texts]
        return np.array(
            [
                [*np.array(self.known[text]) / 255, 0, 0, 0, 0, 0] if text in self.known else own
                for text, own in zip(texts, noise, strict=True)
            ]
        )


@pytest.fixture
def sees_colour(monkeypatch):
    monkeypatch.setattr("hf_margctrl.models.encoders.Encoder", SeesColour)


def scenes(folder, grounds, classes=("cat", "dog"), n_rows=240):
    labels, places = np.arange(n_rows) % 2, np.arange(n_rows) // 2 % 2
    for place, colour in enumerate(grounds):
        for row in np.flatnonzero(places == place):
            Image.new("RGB", (8, 8), (colour[0] + row // 8, colour[1] + row % 8, colour[2])).save(folder / f"{row}.png")
    images = [str(folder / f"{row}.png") for row in range(n_rows)]
    return pd.DataFrame({"image": images, "label": np.take(classes, labels), "prediction": np.take(classes, places)})


def test_a_finding_is_named_by_a_concept_that_shortcut_accepts(tmp_path, sees_colour):
    rows = scenes(tmp_path, GROUNDS.values())
    audit = mc.audit(predictions=rows)
    first = audit.shortcuts[0]
    assert first.spec == {"dog": "concept:water|a forest", "cat": "concept:a forest|water"}[first.label]
    assert 'looks like "' in first.name and "looks like" in (audit.folder / "report.html").read_text()
    groups = mc.audit(predictions=rows, shortcuts=first.spec).splits["all"].groups
    assert sorted((group.n, group.accuracy) for group in groups) == [(60, 0), (60, 0), (60, 1), (60, 1)]


def test_the_user_can_add_descriptions_and_none_restates_a_class(tmp_path, sees_colour):
    rows = scenes(tmp_path, [(200, 40, 40), (30, 40, 40)])
    assert any("a chest drain" in one.name for one in mc.audit(predictions=rows, cue_names=["a chest drain"]).shortcuts)
    found = mc.audit(predictions=scenes(tmp_path, GROUNDS.values(), classes=list(GROUNDS))).shortcuts
    assert found and not any(one.naming for one in found)


def test_without_the_model_the_audit_works_and_says_what_it_lacks(tmp_path):
    audit = mc.audit(predictions=scenes(tmp_path, GROUNDS.values()))
    assert audit.shortcuts and not audit.shortcuts[0].naming
    assert "Image cues have no names" in (audit.folder / "report.html").read_text()


def sees_red(kind):
    """A network whose second class rises with the red in an image, and with nothing else."""
    if kind == "cnn":
        model = PooledClassifier(ViTConfig(), [torch.nn.Conv2d(3, 2, 4, 4), torch.nn.ReLU()], 2)
    else:
        sizes = {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
        model = ViTForImageClassification(ViTConfig(image_size=32, patch_size=4, **sizes))
    with torch.no_grad():
        for name, weight in model.named_parameters():
            is_values = re.search(r"(value|v_proj|o_proj|attention.output.dense).weight", name)
            weight.copy_(torch.eye(4) if is_values else torch.tensor(float("norm" in name and "weight" in name)))
        first = next(module for module in model.modules() if isinstance(module, torch.nn.Conv2d))
        first.weight[0, 0], first.weight[0, 2], model.classifier.weight[1, 0] = 1, -1, 1
    return model


@pytest.mark.parametrize("kind", ["cnn", "vit"])
def test_the_heat_is_where_the_evidence_is(tmp_path, kind):
    pixels = np.full((32, 32, 3), 128, dtype=np.uint8)
    pixels[:8, 24:] = (255, 0, 0)
    Image.fromarray(pixels).save(tmp_path / "0.png")
    Image.fromarray(pixels[::-1]).save(tmp_path / "1.png")
    rows = pd.DataFrame({"image": [str(tmp_path / f"{row}.png") for row in (0, 1)], "label": ["grey", "red"]})
    network = Network(sees_red(kind), ViTImageProcessor(size={"height": 32, "width": 32}))
    task = load_task(dataset=rows, for_training=False)
    for row_id, quarter in zip(task.splits["all"]["row_id"], (1, 3), strict=True):
        look = Looker(network, task, task.label_names)(row_id)
        shown = np.asarray(Image.open(io.BytesIO(look.thumbnail)).resize((2, 2), Image.Resampling.BOX), dtype=int)
        redness = (shown[..., 0] - shown[..., 2]).ravel()
        assert look.prediction == "red" and redness[quarter] > 20 > 3 * np.delete(redness, quarter).max()


def test_shading_falls_on_the_word_that_decides_and_text_stays_text():
    rows = pd.DataFrame(
        {"text": [f"<b>a</b> & {word} it" for word in ("zap", "hum")] * 4, "label": ["no"] * 4 + ["yes"] * 4}
    )

    def classifier(texts):
        return np.array([[0.1, 0.9] if "zap" in text else [0.6, 0.4] for text in list(texts)])

    audits = [mc.audit(classifier, rows, heat_maps=wanted) for wanted in (True, False)]
    page, plain = ((audit.folder / "report.html").read_text() for audit in audits)
    quotes = re.findall(r"<blockquote.*?</blockquote>", page, re.DOTALL)
    assert set(re.findall(r'--weight: (\d+)%">(.*?)<', "".join(quotes))) == {("100", "zap")} and "<b>a" not in page
    assert 'class="heat"' not in plain


def test_a_report_shows_the_same_rows_before_and_after(tmp_path):
    rows, encoder = pd.DataFrame(tiny.reviews(400)), tiny.save_sentence_encoder(tmp_path / "encoder")
    is_silent = np.arange(400) % 3 > 0
    rows["text"] = rows["text"].where(~is_silent, rows["text"].str.partition(" ")[2])
    run = mc.train(rows[["text", "label"]], model=encoder, freeze_backbone=True, shortcuts="words:film,book", budget=4)
    section = (run.folder / "report.html").read_text().partition('id="changes"')[2].partition("</section>")[0]
    before = re.findall(r"<blockquote((?:(?!<blockquote).)*?)ERM: <b>\w+</b> \((\w+)\)", section, re.DOTALL)
    assert before and all(re.search(r'100%">(film|book)<', text) and outcome == "wrong" for text, outcome in before)
    assert section.count("Chosen: ") == len(before)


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
