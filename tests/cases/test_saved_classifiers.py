"""What timm, transformers and peft save as a classifier predicts here as it does there, one row at a time."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import peft
import pytest
import timm
import torch
import transformers
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import hf_margctrl as mc
from hf_margctrl.data.modalities import MODALITIES
from hf_margctrl.data.rows import rows_from
from hf_margctrl.errors import InputError
from hf_margctrl.models.classifiers.networks import Network
from hf_margctrl.models.inference import predict_logits
from hf_margctrl.models.lora import with_lora
from tests import tiny

FRAME = pd.DataFrame(tiny.reviews(40))
TEXTS = [*FRAME.text[:6], "good unknown", "bad </s> film"]
VOCABULARY = ["<s>", "<pad>", "</s>", "<unk>", *tiny.WORDS]
BART = {"decoder_layers": 1, "decoder_attention_heads": 2, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8, "init_std": 0.4}
QUICK = {"max_steps": 2, "heat_maps": False, "discover": False}


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tokenizer(appends_end=False, **options):
    """As GPT-2's, it has no pad token."""
    options = {"eos_token": "</s>", "unk_token": "<unk>", "model_max_length": 40} | options
    words = Tokenizer(models.WordLevel({word: id for id, word in enumerate(VOCABULARY)}, options["unk_token"]))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    if appends_end:
        words.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", 2)])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, **options)


def text_model(kind, **options):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    sizes |= {"vocab_size": len(VOCABULARY), "bos_token_id": 0, "eos_token_id": 2, "initializer_range": 0.4}
    config = transformers.AutoConfig.for_model(kind, id2label={0: "neg", 1: "pos"}, **sizes | options)
    return transformers.AutoModelForSequenceClassification.from_config(config)


def save(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return folder


@torch.no_grad()
def one_at_a_time(model, words):
    return torch.cat([model.eval()(**words(text, return_tensors="pt")).logits for text in TEXTS])


def in_batches(model, words=None, texts=TEXTS):
    network = Network.load(model, words)
    rows = rows_from(MODALITIES["text"], [{"text": text} for text in texts], network.processor)
    return torch.tensor(predict_logits(network.model, rows))


def probabilities(result, rows):
    return result.predict(rows).filter(like="probability").to_numpy()


@pytest.mark.parametrize(
    ("kind", "of_model", "of_tokenizer"),
    [
        pytest.param("gpt2", {}, {}, id="no pad token"),
        pytest.param("gpt2", {}, {"appends_end": True}, id="texts end in the end token"),
        pytest.param("gpt2", {}, {"unk_token": "</s>"}, id="no token to spare"),
        pytest.param("gpt2", {"pad_token_id": 0}, {"pad_token": "<pad>"}, id="the two name different pad tokens"),
        pytest.param("gpt2", {"pad_token_id": 1}, {"pad_token": "<pad>", "padding_side": "left"}, id="pads left"),
        pytest.param("fnet", {"pad_token_id": 1}, {"pad_token": "<pad>"}, id="takes no mask"),
        pytest.param("bart", BART, {"pad_token": "<pad>", "appends_end": True}, id="counts end tokens"),
    ],
)
def test_texts_of_unequal_length_get_the_logits_that_they_get_alone(kind, of_model, of_tokenizer):
    model, words = text_model(kind, **of_model), tokenizer(**of_tokenizer)
    torch.testing.assert_close(in_batches(save("model", model, words)), one_at_a_time(model, words))


def test_a_decoder_without_a_pad_token_is_audited_and_repaired_and_left_as_it_was():
    model, words = text_model("gpt2"), tokenizer()
    found = mc.audit(model, FRAME, processing_class=words, discover=False)
    np.testing.assert_allclose(probabilities(found, TEXTS), one_at_a_time(model, words).softmax(1), atol=1e-5)
    assert model.config.pad_token_id is None and words.pad_token is None
    assert in_batches(model, words, ["", "good"]).isfinite().all()

    fixed = mc.repair(save("model", model, words), FRAME, shortcuts="column:topic", **QUICK)
    answers = transformers.pipeline("text-classification", str(fixed.folder), device="cpu")(TEXTS, batch_size=4)
    np.testing.assert_allclose([one["score"] for one in answers], probabilities(fixed, TEXTS).max(1), atol=1e-5)


def adapted(config, in_place=False, adds_a_token=False):
    words = tokenizer(pad_token="<pad>")
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        save("base", text_model("bert").bert, words)
    )
    if adds_a_token:
        words.add_tokens("unknown")
        model.resize_token_embeddings(len(words), mean_resizing=False)
    model = (model.add_adapter(config) or model) if in_place else peft.get_peft_model(model, config)
    for weight in model.parameters():
        weight.data += 0.2 * torch.randn_like(weight) * weight.requires_grad
    return model, words


@pytest.mark.parametrize(
    ("config", "options"),
    [
        (peft.IA3Config(task_type="SEQ_CLS"), {}),
        (peft.LoraConfig(task_type="SEQ_CLS"), {"adds_a_token": True}),
        (peft.LoraConfig(modules_to_save=["classifier"]), {"in_place": True}),
        (peft.PrefixTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=3), {}),
    ],
)
def test_adapters_saved_or_given(config, options):
    model, words = adapted(config, **options)
    expected = one_at_a_time(model, words)
    torch.testing.assert_close(in_batches(save("adapter", model, words)), expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(in_batches(model, words), expected, atol=1e-4, rtol=0)


def test_a_tuned_prompt_is_repaired_as_an_adapter():
    model, _ = adapted(peft.PromptTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=3))
    fixed = mc.repair(save("adapter", model), FRAME, shortcuts="column:topic", learning_rate=0.1, **QUICK)
    assert fixed.record["model"]["mode"] == "adapter"
    reloaded = mc.load_result(fixed.folder)
    np.testing.assert_allclose(probabilities(reloaded, TEXTS), probabilities(fixed, TEXTS), atol=1e-5)


def test_a_model_saved_without_its_tokenizer_is_refused():
    with pytest.raises(InputError, match="has no tokenizer"):
        Network.load(save("model", tiny.text_model()))


@pytest.mark.parametrize(
    ("architecture", "options", "names"),
    [
        ("test_resnet", {"global_pool": "max"}, {0: "dark", 1: "light"}),
        ("test_vit", {"img_size": 32, "depth": 1, "in_chans": 1}, ["dark", "light"]),
    ],
)
def test_what_timm_saves_is_audited_and_repaired(architecture, options, names):
    torch.manual_seed(0)
    model = timm.create_model(architecture, num_classes=2, **options).eval()
    model.pretrained_cfg["input_size"] = (options.get("in_chans", 3), 32, 32)
    if "in_chans" in options:
        model.pretrained_cfg |= {"mean": (0.5,), "std": (0.25,)}
    arguments = {"num_classes": 2, **options}  # which timm adds by itself from 1.0.32 on
    timm.models.save_for_hf(model, "model", {"label_names": names}, arguments, safe_serialization=True)
    data, files = tiny.write_image_folder(Path("images"), 30), [f"images/{row}.png" for row in range(4)]
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    images = [Image.open(file).convert("L" if "in_chans" in options else "RGB") for file in files]
    expected = model(torch.stack([prepare(image) for image in images])).softmax(1).detach()

    found = mc.audit("model", data, discover=False, heat_maps=False)
    assert list(found.predict(files))[1:] == ["probability_dark", "probability_light"]
    np.testing.assert_allclose(probabilities(found, files), expected, atol=1e-5)
    fixed = mc.repair("model", data, shortcuts="column:ground", freeze_backbone=True, **QUICK)
    reloaded = transformers.AutoModelForImageClassification.from_pretrained(fixed.folder)
    expected = reloaded(torch.stack([prepare(image) for image in images])).logits.softmax(1).detach()
    np.testing.assert_allclose(probabilities(fixed, files), expected, atol=1e-4)


def test_lora_on_timms_own_convolutions_merges_to_the_same_logits():
    model = with_lora(timm.create_model("test_nfnet", num_classes=2), ["head.fc"], rank=2).eval()
    for weight in model.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    expected = model(images := torch.randn(2, 3, 32, 32))
    torch.testing.assert_close(model.merge_and_unload()(images), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("stored", [None, "kernels-community/flash-attn2", "flash_attention_2"])
def test_no_kernel_is_fetched_whatever_the_config_names(hub, stored):
    hub.requests.clear()
    config = Path(save("model", text_model("llama"), tokenizer()), "config.json")
    config.write_text(json.dumps(json.loads(config.read_bytes()) | {"attn_implementation": stored}))
    assert not mc.load_model("model").train().use_kernels
    assert not hub.requests


def test_kernels_are_left_to_transformers_where_the_user_asks(monkeypatch):
    asked, auto = [], transformers.AutoModelForSequenceClassification
    load = auto.from_pretrained

    def noting(*arguments, use_kernels=None, **options):
        asked.append(use_kernels)
        return load(*arguments, use_kernels=False, **options)

    monkeypatch.setattr(auto, "from_pretrained", noting)
    monkeypatch.delenv("USE_HUB_KERNELS", raising=False)
    mc.load_model(save("model", tiny.text_model()))
    monkeypatch.setenv("USE_HUB_KERNELS", "1")
    mc.load_model("model")
    assert asked == [False, None]
