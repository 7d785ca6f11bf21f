"""A pretrained model is read as its makers read it, or refused."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import hf_margctrl as mc
from tests import tiny
from tests.cases.rows import QUICK, reviews

SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
FROZEN = {"freeze_backbone": True, "max_steps": 20, **QUICK}


def assert_reads(run, inputs, embeddings):
    """Its log-odds, in a stock pipeline, are a linear function of the embeddings."""
    classify = transformers.pipeline(run.record["model"]["pipeline_tag"], str(run.folder), top_k=None)
    scores = np.array([[one["score"] for one in sorted(own, key=lambda one: one["label"])] for own in classify(inputs)])
    odds, known = np.log(scores[:, 1] / scores[:, 0]), np.column_stack([embeddings, np.ones(len(inputs))])
    assert np.std(odds - known @ np.linalg.lstsq(known, odds)[0]) < 0.03 * np.std(odds)


def saved_embedder(model_type, pooling, **config):
    torch.manual_seed(0)
    tokenizer = tiny.tokenizer()
    if model_type == "qwen3":
        words = Tokenizer(
            models.WordLevel({word: n for n, word in enumerate(["<end>", "<unk>", *tiny.WORDS])}, "<unk>")
        )
        words.pre_tokenizer = pre_tokenizers.Whitespace()
        words.post_processor = processors.TemplateProcessing(single="$A <end>", special_tokens=[("<end>", 0)])
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<end>", eos_token="<end>")
    ids = {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3, "vocab_size": 15, "initializer_range": 0.3}
    model = transformers.AutoModel.from_config(
        transformers.AutoConfig.for_model(model_type, **SIZES, **ids, **config)
    ).eval()
    model.save_pretrained("embedder")
    tokenizer.save_pretrained("embedder")
    Path("embedder/1_Pooling").mkdir()
    Path("embedder/1_Pooling/config.json").write_text(json.dumps({f"pooling_mode_{pooling}": True}))
    read = {
        "mean_tokens": lambda own: own.mean(dim=0),
        "cls_token": lambda own: own[0],
        "lasttoken": lambda own: own[-1],
    }
    with torch.no_grad():
        tokens = [model(tokenizer(text, return_tensors="pt")["input_ids"])[0][0] for text in reviews()["text"]]
    return torch.stack([read.get(pooling, read["cls_token"])(own) for own in tokens]).numpy()


@pytest.mark.parametrize(
    ("model_type", "pooling", "config"),
    [
        ("qwen3", "lasttoken", {"head_dim": 8, "num_key_value_heads": 2}),
        ("modernbert", "mean_tokens", {"cls_token_id": 2, "sep_token_id": 3}),
        ("modernbert", "cls_token", {"cls_token_id": 2, "sep_token_id": 3, "classifier_pooling": "mean"}),
        ("bert", "cls_token", {}),
    ],
)
def test_case_58_an_embedder_is_read_by_its_own_pooling(model_type, pooling, config):
    embeddings = saved_embedder(model_type, pooling, **config)
    assert_reads(mc.train(reviews(), model="embedder", **FROZEN), list(reviews()["text"]), embeddings)


@pytest.mark.parametrize("form", ["object", "offline"])
def test_case_58_a_sentence_encoder_as_an_object_or_offline(form, hub, monkeypatch):
    embeddings, name = saved_embedder("bert", "mean_tokens"), "tester/embedder"
    hub.add(name, Path("embedder"))
    model, _ = transformers.AutoModel.from_pretrained(name), transformers.AutoTokenizer.from_pretrained(name)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", form == "offline")
    run = mc.train(reviews(), model=model if form == "object" else name, **FROZEN)
    assert_reads(run, list(reviews()["text"]), embeddings / np.std(embeddings, axis=1, keepdims=True))


def test_a_pooling_that_no_stock_class_has_is_refused():
    saved_embedder("bert", "max_tokens")
    with pytest.raises(mc.InputError, match="read by its max tokens"):
        mc.train(reviews(), model="embedder", **FROZEN)


@pytest.mark.parametrize("family", ["Siglip", "CLIP"])
def test_case_58_an_image_tower_is_read_by_its_own_pooling(family):
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(
        text_config=SIZES, vision_config=SIZES | {"image_size": 40, "patch_size": 8}
    )
    model = transformers.AutoModel.from_config(config).eval()
    size = {"size": {"height": 40, "width": 40}} if family == "Siglip" else {"size": 40, "crop_size": 40}
    processor = getattr(transformers, f"{family}ImageProcessor")(**size)
    model.save_pretrained("tower")
    processor.save_pretrained("tower")
    run = mc.train(tiny.write_image_folder(Path("photos")), model="tower", **FROZEN)
    images = [
        Image.fromarray(own) for own in np.random.default_rng(0).integers(255, size=(60, 40, 40, 3), dtype=np.uint8)
    ]
    with torch.no_grad():
        assert_reads(run, images, model.vision_model(**processor(images, return_tensors="pt")).pooler_output)


@pytest.mark.parametrize("fault", ["renamed", "one block", "encoder only"])
def test_case_59_a_backbone_is_never_left_random(fault):
    path = Path(tiny.save_text_backbone("model"), "model.safetensors")
    weights = load_file(path)
    if fault == "encoder only":
        config = transformers.T5Config(vocab_size=15, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
        transformers.T5EncoderModel(config).save_pretrained("model")
    else:
        kept = {
            f"net.{name}" if fault == "renamed" or "layer.0" in name else name: own for name, own in weights.items()
        }
        save_file(kept, path, {"format": "pt"})
    with pytest.raises(mc.InputError, match="would be random"):
        mc.train(reviews(), model="model", **FROZEN)
