"""`--speed fast`, and the estimate that comes before a long pass."""

import json
import logging

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from PIL import Image
from scipy.special import softmax

import hf_margctrl as mc
from hf_margctrl.api.run import waiting
from hf_margctrl.data.prepare import thinning
from tests import tiny

SMALL = {"hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 16}


def save_backbone(folder, kind):
    torch.manual_seed(0)
    if kind == "bert":
        tokenizer = tiny.tokenizer()
        tokenizer.save_pretrained(folder)
        model = transformers.BertModel(transformers.BertConfig(vocab_size=len(tokenizer), num_hidden_layers=6, **SMALL))
    elif kind == "dinov2":
        crop = {"size": {"shortest_edge": 256}, "crop_size": {"height": 224, "width": 224}}
        transformers.BitImageProcessor(**crop).save_pretrained(folder)
        model = transformers.Dinov2Model(transformers.Dinov2Config(num_hidden_layers=1, patch_size=14, **SMALL))
    elif kind == "vit":
        transformers.ViTImageProcessor().save_pretrained(folder)
        model = transformers.ViTModel(transformers.ViTConfig(num_hidden_layers=1, **SMALL))
    else:
        settings = {"input_size": [3, 224, 224], "crop_pct": 0.91, "mean": [0.5] * 3, "std": [0.5] * 3}
        config = transformers.TimmWrapperConfig(architecture="test_resnet", pretrained_cfg=settings)
        model = transformers.TimmWrapperModel(config)
    model.save_pretrained(folder)
    return folder


def pictures(folder, sizes=(20, 20)):
    generator, labels = np.random.default_rng(0), np.repeat(["dark", "light"], sizes)
    for number, label in enumerate(labels):
        pixels = generator.integers(0, 200, (9, 12, 3), dtype=np.uint8) + 50 * (label == "light")
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
    return pd.DataFrame({"image": [str(folder / f"{number}.png") for number in range(len(labels))], "label": labels})


def assert_pipeline_gives_the_runs_predictions(folder, inputs):
    stored = pd.read_parquet(folder / "predictions.parquet")
    names = json.loads((folder / "results.json").read_bytes())["dataset"]["label_names"]
    task = "text-classification" if inputs.name == "text" else "image-classification"
    answers = transformers.pipeline(task, str(folder))(inputs[stored["row_id"].astype(int)].tolist(), top_k=None)
    scores = [[{one["label"]: one["score"] for one in answer}[name] for name in names] for answer in answers]
    np.testing.assert_allclose(scores, softmax(np.stack(stored["logits"]), axis=1), atol=0.01)


@pytest.mark.parametrize("mode", [{"freeze_backbone": True}, {"train_layers": 1}], ids=["frozen", "top block"])
@pytest.mark.parametrize(
    ("by_mean", "method", "kept"),
    [
        pytest.param(False, {"loss": "auto", "budget": "1"}, [0, 1], id="plain"),
        pytest.param(True, {"loss": "erm"}, [0, 1], id="sentence encoder"),
        pytest.param(True, {"shortcut": "words:film", "budget": "1"}, [0, 1], id="named shortcut"),
        pytest.param(True, {"loss": "auto", "budget": "1"}, [0, 4, 5], id="topics are sought"),
    ],
)
def test_a_text_encoder_keeps_some_of_its_blocks_and_is_read_by_their_mean(tmp_path, mode, by_mean, method, kept):
    rows, backbone = pd.DataFrame(tiny.reviews(80)), save_backbone(tmp_path / "bert", "bert")
    (backbone / "1_Pooling").mkdir()
    (backbone / "1_Pooling" / "config.json").write_text(json.dumps({"pooling_mode_mean_tokens": by_mean}))
    mc.train(
        rows[["text", "label"]],
        model=backbone,
        speed="fast",
        max_steps=5,
        discover=False,
        output_dir=tmp_path / "run",
        **mode,
        **method,
    )
    assert_pipeline_gives_the_runs_predictions(tmp_path / "run", rows["text"])
    saved, given = (transformers.AutoModel.from_pretrained(folder) for folder in (tmp_path / "run", backbone))
    assert len(saved.encoder.layer) == len(kept) + 1  # the last takes the mean
    for block, number in zip(saved.encoder.layer, kept[: len(kept) - mode.get("train_layers", 0)], strict=False):
        torch.testing.assert_close(block.state_dict(), given.encoder.layer[number].state_dict())


@pytest.mark.parametrize(("kind", "side"), [("dinov2", 140), ("timm", 144), ("vit", 224)])
def test_images_shrink_where_the_model_allows_it(tmp_path, kind, side):
    rows, flags = pictures(tmp_path), {"freeze_backbone": True, "discover": False, "heat_maps": False, "max_steps": 5}
    mc.train(rows, model=save_backbone(tmp_path / kind, kind), speed="fast", output_dir=tmp_path / "run", **flags)
    assert_pipeline_gives_the_runs_predictions(tmp_path / "run", rows["image"])
    processor = transformers.AutoImageProcessor.from_pretrained(tmp_path / "run")
    assert processor(Image.new("RGB", (50, 40)), return_tensors="pt")["pixel_values"].shape == (1, 3, side, side)


@pytest.mark.parametrize(("flags", "n_left_out"), [({}, 30), ({"shortcuts": "column:site"}, None)])
def test_only_training_rows_of_common_classes_are_left_out(tmp_path, monkeypatch, flags, n_left_out):
    monkeypatch.setattr(thinning, "FEWEST_ROWS_KEPT", 5)
    rows = pictures(tmp_path, (75, 25)).assign(split=["train", "train", "train", "validation", "test"] * 20)
    model, flags = tiny.save_image_backbone(tmp_path / "resnet"), flags | {"discover": False, "heat_maps": False}
    run = mc.train(
        rows.assign(site=["a", "b"] * 50),
        loss="erm",
        model=model,
        freeze_backbone=True,
        speed="fast",
        max_steps=1,
        **flags,
    )
    assert run.record["dataset"]["skipped_rows"].get("--speed fast") == n_left_out  # of 45, beside 15
    assert [sum(group["n"] for group in split["groups"]) for split in run.record["splits"].values()] == [20, 20]


def test_auto_searches_the_rows_that_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(thinning, "FEWEST_ROWS_KEPT", 5)
    rows = pictures(tmp_path, (150, 50)).assign(split=["train", "train", "train", "validation", "test"] * 40)
    flags = {"freeze_backbone": True, "concept_model": "none", "subject_model": "none", "heat_maps": False}
    run = mc.train(rows, loss="auto", model=tiny.save_image_backbone(tmp_path / "resnet"), speed="fast", **flags)
    assert run.record["dataset"]["skipped_rows"]["--speed fast"] == 60  # of 90, beside 30
    assert run.splits["test"].worst_accuracy > 0.9  # brightness tells the classes apart


def test_a_long_pass_is_announced_until_it_is_cached(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("HF_MARGCTRL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(waiting, "LONG_SECONDS", 0)
    monkeypatch.setattr(waiting, "ROWS_FOR_EACH_ONE_TIMED", 1)
    rows, model = pictures(tmp_path, (25, 25)), tiny.save_image_backbone(tmp_path / "resnet")
    with caplog.at_level(logging.INFO, "hf_margctrl"):
        for _ in range(2):
            mc.train(rows, model=model, freeze_backbone=True, max_steps=1, discover=False, heat_maps=False)
    (announced,) = [line for line in caplog.messages if "will take about" in line]
    assert "50 rows" in announced and "--speed fast" in announced
