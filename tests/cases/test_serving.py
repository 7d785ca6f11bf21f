"""What is scored is what the user will run: the card's own code, `predict` and the stored scores agree."""

import re
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
import transformers
from hypothesis import HealthCheck, given, settings, strategies as st
from PIL import Image
from scipy.special import expit, softmax

import hf_margctrl as mc
from tests import tiny
from tests.cases.rows import QUICK

N_ROWS = 60


def texts(generator, folder, is_long=False, is_pair=False):
    words = [
        " ".join(generator.choice(tiny.WORDS, 600 if is_long else generator.integers(4, 30))) for _ in range(2 * N_ROWS)
    ]
    rows = pd.DataFrame({"text": words[:N_ROWS]} | ({"text_pair": words[N_ROWS:]} if is_pair else {}))
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    config = transformers.BertConfig(vocab_size=15, max_position_embeddings=1024, initializer_range=0.5, **sizes)
    transformers.BertModel(config).save_pretrained(folder / "base")
    (tokenizer := tiny.tokenizer()).model_max_length = 1024
    tokenizer.save_pretrained(folder / "base")
    return rows, rows.to_dict("records") if is_pair else list(rows["text"])


def images(generator, folder, shape=(40, 40, 3), top=255):
    paths = [str(folder / f"{number}.png") for number in range(N_ROWS)]
    for path in paths:
        pixels = generator.integers(generator.integers(1, top), size=shape)
        Image.fromarray(pixels.astype(np.uint8 if top == 255 else np.uint16)).save(path)
    tiny.save_image_backbone(folder / "base")
    return pd.DataFrame({"image": paths}), paths


def sounds(generator, folder, family):
    paths = [str(folder / f"{number}.wav") for number in range(N_ROWS)]
    for path in paths:
        soundfile.write(
            path, np.concatenate([tiny.tone(pitch, 8000, 0.8) for pitch in generator.integers(99, 3000, 2)]), 8000
        )
    tiny.save_audio_backbone(folder / "base", family)
    return pd.DataFrame({"audio": paths}), paths


def cells(generator, folder):
    rows = pd.DataFrame({"size": generator.normal(size=N_ROWS), "city": generator.choice(["Oslo", "Rome"], N_ROWS)})
    return rows, rows.to_dict("records")


def vectors(generator, folder):
    return pd.DataFrame({"inputs": (own := generator.normal(size=(N_ROWS, 4)).tolist())}), own


KINDS = {
    "text": (texts, {}, {}),
    "short text": (texts, {}, {"max_length": 6}),
    "long text": (texts, {"is_long": True}, {}),
    "pair": (texts, {"is_pair": True}, {}),
    "adapter": (texts, {}, {"freeze_backbone": False, "lora": True, "adapter_only": True}),
    "words": (texts, {}, {"model": "bag-of-words", "freeze_backbone": False}),
    "image": (images, {}, {}),
    "small image": (images, {}, {"image_size": 24}),
    "16 bits": (images, {"shape": (40, 40), "top": 4095}, {}),
    "transparent": (images, {"shape": (40, 40, 4)}, {}),
    "wav2vec2": (sounds, {"family": "wav2vec2"}, {"max_length": 1}),
    "whisper": (sounds, {"family": "whisper"}, {"max_length": 1}),
    "table": (cells, {}, {"model": "mlp", "freeze_backbone": False}),
    "vector": (vectors, {}, {"model": "linear", "freeze_backbone": False}),
}
RULES = [
    {},
    {"threshold": 0.51},
    {"target_fpr": 0.2},
    {"tune_threshold": True},
    {"multi_label": True},
    {"multi_label": True, "threshold": 0.4},
]


def cards_classifier(run):
    """Its last line, with another input in place of the example."""
    *lines, call = re.findall(r"```python\n(.*?)\n```", (run.folder / "README.md").read_text(), re.DOTALL)[0].split(
        "\n"
    )
    exec("\n".join(lines).replace("path/to/this/folder", str(run.folder)), names := {})
    return eval(re.sub(r'classify\(("[^"]*"|\{.*?\})', "lambda row: classify(row", call), names)


def assert_agree(kind, rule, seed):
    (make, options, flags), generator, folder = (
        KINDS[kind],
        np.random.default_rng(seed),
        Path(tempfile.mkdtemp(dir=".")),
    )
    rows, inputs = make(generator, folder.resolve(), **options)
    is_multi_label = "multi_label" in rule
    rows["label"] = (["a", "b", "a,b"] * 20) if is_multi_label else generator.permutation(["neg", "pos"] * 30)
    run = mc.train(
        rows, **{"model": str(folder / "base"), "freeze_backbone": True} | flags | rule, max_steps=10, **QUICK
    )
    predicted, classify = mc.load_result(run.folder).predict(rows.drop(columns="label")), cards_classifier(run)
    for row_id, stored in pd.read_parquet(run.folder / "predictions.parquet").groupby("row_id"):
        own, answer = predicted.iloc[int(row_id)], classify(inputs[int(row_id)])
        answer = [answer] if isinstance(answer, dict) else answer
        if is_multi_label:
            said = {one["label"] for one in answer if "threshold" in rule or one["score"] >= 0.5}
            assert said == set(filter(None, own["prediction"].split(","))) == set(stored["prediction"]) & {"a", "b"}
            chances = expit(stored["hf_margctrl:log_odds"])
        else:
            assert answer[0]["label"] == own["prediction"] == stored["prediction"].item()
            chances = softmax(stored["logits"].item())
        np.testing.assert_allclose(own[1:].astype(float), chances, atol=2e-3)
        assert all(one["score"] == pytest.approx(own[f"probability_{one['label']}"], abs=2e-3) for one in answer)


@pytest.mark.parametrize("kind", KINDS)
@settings(
    max_examples=3,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
    phases=["generate"],
)
@given(rule=st.sampled_from(RULES), seed=st.integers(0, 999))
def test_case_55_every_kind_of_input_agrees_on_every_row(kind, rule, seed):
    assert_agree(kind, rule, seed)


@pytest.mark.parametrize("rule", RULES, ids=str)
def test_case_55_every_decision_rule_agrees_on_every_row(rule):
    assert_agree("text", rule, 0)


def test_a_given_model_reads_as_much_of_a_text_as_its_pipeline():
    rows, inputs = texts(np.random.default_rng(0), Path(), is_long=True)
    model = transformers.AutoModelForSequenceClassification.from_pretrained("base", id2label={0: "neg", 1: "pos"})
    theirs = transformers.pipeline("text-classification", model, tokenizer="base")(inputs[:4])
    ours = mc.audit(model, rows[:4].assign(label=["neg", "pos"] * 2), discover=False, heat_maps=False).predict(
        inputs[:4]
    )
    np.testing.assert_allclose(ours.iloc[:, 1:].max(axis=1), [one["score"] for one in theirs], atol=1e-4)


@pytest.mark.parametrize("shortcut", ["column:idle", "column:loud"])
def test_case_56_a_repair_keeps_the_false_positive_rate(shortcut):
    generator, labels = np.random.default_rng(0), np.arange(5000) % 2
    loud = labels ^ (generator.random(5000) > 0.9)
    inputs = np.column_stack([loud, labels + generator.normal(size=5000)])
    rows = pd.DataFrame({"inputs": inputs.tolist(), "label": labels, "loud": loud, "idle": np.arange(5000) // 2 % 2})
    run = mc.train(rows, model="mlp", target_fpr=0.02, max_steps=60, **QUICK)
    fixed = mc.repair(run, rows, shortcuts=shortcut, budget=1, max_steps=5, **QUICK)
    assert fixed.verdict.is_unchanged == (shortcut == "column:idle")
    assert (fixed.predict(rows[labels == 0])["prediction"] == "1").mean() < 0.04
