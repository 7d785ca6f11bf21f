"""What a run saves gives, without our code, the probabilities that the run stored."""

from pathlib import Path

import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file
from scipy.special import softmax
from transformers import pipeline

from hf_margctrl import load_model
from hf_margctrl.cli import main
from hf_margctrl.data.loading import load_task
from hf_margctrl.results.stored import read_predictions
from tests import tiny

QUICK = ["--max_steps", 6, "--per_device_train_batch_size", 16, "--learning_rate", 0.01]
MODES = [[], ["--freeze_backbone"], ["--lora"]]
SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
TEXT_MODELS = {
    "bert": SMALL,
    "roberta": SMALL | {"pad_token_id": 0},
    "deberta-v2": SMALL | {"pooler_hidden_size": 16, "type_vocab_size": 2},
    "gpt2": {"n_embd": 16, "n_layer": 1, "n_head": 2, "bos_token_id": 2, "eos_token_id": 3},
}
CROPPING = {"size": {"shortest_edge": 36}, "crop_size": {"height": 32, "width": 32}}
# The config, the image processor, its settings, and further flags.
IMAGE_MODELS = {
    "vit": (SMALL | {"image_size": 32, "patch_size": 8}, "ViT", {"size": {"height": 32, "width": 32}}, []),
    "dinov2": (SMALL | {"image_size": 32, "patch_size": 8}, "Bit", CROPPING, ["--image_size", 16]),
    "resnet": (
        {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]},
        "ConvNext",
        {"size": {"shortest_edge": 32}, "crop_pct": 0.875},
        ["--image_size", 24],
    ),
}


def stored_probabilities(folder):
    test = read_predictions(folder)["test"]
    return dict(zip(test.row_ids.to_pylist(), softmax(test.logits, axis=1), strict=True)), test.label_names


def assert_pipeline_repeats(folder, task, inputs_by_row):
    probabilities, names = stored_probabilities(folder)
    classify = pipeline(task, model=str(folder), top_k=None if task.startswith("text") else 2)
    for row, expected in probabilities.items():
        (scores,) = classify([inputs_by_row[row]])
        assert {entry["label"]: entry["score"] for entry in scores} == pytest.approx(
            dict(zip(names, expected, strict=True)), abs=2e-3
        )


def inputs_by_row(dataset, column):
    splits = load_task(dataset=dataset).splits.values()
    return {row["row_id"]: row[column] for split in splits for row in split}


@pytest.mark.parametrize("mode", MODES)
def test_a_text_model_gives_its_stored_probabilities_in_a_pipeline(tmp_path, text_flags, mode):
    results = tiny.train(tmp_path / "run", *text_flags, *QUICK, *mode, "--loss", "sd", "--tune_threshold")
    assert results["calibration"]["temperature"] != 1
    assert_pipeline_repeats(tmp_path / "run", "text-classification", inputs_by_row(text_flags[1], "text"))


@pytest.mark.parametrize("mode", MODES)
def test_an_image_model_gives_its_stored_probabilities_in_a_pipeline(tmp_path, image_flags, mode):
    for name, image_mode in (("0.png", "L"), ("1.png", "RGBA"), ("2.png", "L"), ("3.png", "RGBA")):
        path = Path(image_flags[1], name)
        Image.open(path).convert(image_mode).save(path)
    tiny.train(tmp_path / "run", *image_flags, *QUICK, *mode, "--loss", "sigma-damp", "--image_size", 24)
    assert_pipeline_repeats(tmp_path / "run", "image-classification", inputs_by_row(image_flags[1], "image"))


@pytest.mark.parametrize("kind", ["text", "image"])
def test_an_adapter_reloads_as_the_merged_model_under_any_seed(tmp_path, request, kind):
    flags = [*request.getfixturevalue(f"{kind}_flags"), *QUICK, "--lora", "--select", "last"]
    tiny.train(tmp_path / "merged", *flags)
    tiny.train(tmp_path / "adapter", *flags, "--adapter_only")
    assert any(
        "lora_B" in name and weight.any()
        for name, weight in load_file(tmp_path / "adapter/adapter_model.safetensors").items()
    )
    merged = load_model(tmp_path / "merged")
    for seed in (1, 2):
        torch.manual_seed(seed)
        adapted = load_model(tmp_path / "adapter")
        assert adapted.config.id2label == merged.config.id2label and not adapted.training
        torch.testing.assert_close(adapted.state_dict(), merged.state_dict(), rtol=0, atol=1e-6)


def save_backbone(folder, model_type, options, processor):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, initializer_range=0.2, **options)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


@pytest.mark.parametrize("mode", MODES[1:])
@pytest.mark.parametrize("model_type", TEXT_MODELS)
def test_other_text_architectures(tmp_path, text_flags, model_type, mode):
    model = save_backbone(
        tmp_path / "model", model_type, TEXT_MODELS[model_type] | {"vocab_size": 15}, tiny.tokenizer()
    )
    tiny.train(tmp_path / "run", *text_flags, *QUICK, *mode, "--model", model, "--loss", "sd")
    assert_pipeline_repeats(tmp_path / "run", "text-classification", inputs_by_row(text_flags[1], "text"))


@pytest.mark.parametrize("mode", MODES[1:])
@pytest.mark.parametrize("model_type", IMAGE_MODELS)
def test_other_image_architectures(tmp_path, image_flags, model_type, mode):
    options, processor_name, settings, flags = IMAGE_MODELS[model_type]
    processor = getattr(transformers, f"{processor_name}ImageProcessor")(**settings)
    model = save_backbone(tmp_path / "model", model_type, options, processor)
    tiny.train(tmp_path / "run", *image_flags, *QUICK, *mode, *flags, "--model", model, "--loss", "sd")
    assert_pipeline_repeats(tmp_path / "run", "image-classification", inputs_by_row(image_flags[1], "image"))


def test_a_size_that_the_model_cannot_take_is_refused(tmp_path, image_flags, capsys):
    model = save_backbone(tmp_path / "model", "vit", IMAGE_MODELS["vit"][0], transformers.ViTImageProcessor())
    assert main(["train", *image_flags, "--model", str(model), "--image_size", "48"]) == 2
    assert "does not take images of 48 pixels" in capsys.readouterr().err


def test_text_is_cut_to_the_models_limit_when_its_tokenizer_states_none(tmp_path, text_flags):
    tokenizer = tiny.tokenizer()
    tokenizer.model_max_length = 10**30
    tokenizer.save_pretrained(text_flags[-1])
    data = tiny.write_csv(tmp_path / "long.csv", [row | {"text": row["text"] + " and" * 50} for row in tiny.reviews()])
    tiny.train(tmp_path / "run", *text_flags, *QUICK, "--dataset", data)
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "run").model_max_length == 30
