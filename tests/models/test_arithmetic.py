"""Models that are large enough for oneDNN and bf16, against their own plain forward pass in float32."""

import numpy as np
import pandas as pd
import pytest
import torch
import transformers

import hf_margctrl as mc
from hf_margctrl.cli import main
from hf_margctrl.models import arithmetic, inference
from hf_margctrl.models.rechecking import Recheck
from hf_margctrl.results.stored import read_predictions
from tests import tiny

SIZES = {"hidden_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4, "initializer_range": 0.08}
NAMES = {0: "neg", 1: "pos"}


@pytest.fixture(autouse=True)
def rounding(tmp_path, monkeypatch):
    """oneDNN emulates bf16 on any processor with AVX-512."""
    if torch.backends.cpu.get_cpu_capability() == "AVX512":
        monkeypatch.setattr(arithmetic, "_has_bf16", lambda: True)
    monkeypatch.setenv("HF_MARGCTRL_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def passes(monkeypatch):
    """The number of rows in each pass of a model, and whether it was rounded."""
    seen, real = [], inference._numbered_logits
    monkeypatch.setattr(
        inference, "_numbered_logits", lambda *args: seen.append((len(args[2]), args[3])) or real(*args)
    )
    return seen


def reviews(n_rows=200):
    return pd.DataFrame(tiny.reviews(n_rows)).drop_duplicates("text", ignore_index=True)


def plain_logits(folder, texts):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    with torch.no_grad():
        return model(**tiny.tokenizer()(list(texts), padding=True, return_tensors="pt")).logits


def save_unsure_model(texts, kind="bert"):
    """Its boundary is a hair from one row, in the thick of the others."""
    torch.manual_seed(0)
    inner = "hidden_dim" if kind == "distilbert" else "intermediate_size"
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=20, pad_token_id=0, id2label=NAMES, **SIZES, **{inner: 1024}
    )
    model = transformers.AutoModelForSequenceClassification.from_config(config)
    for part in (model, tiny.tokenizer()):
        part.save_pretrained("model")
    if kind != "llama":  # whose head has no bias
        head = [layer for layer in model.modules() if isinstance(layer, torch.nn.Linear)][-1]
        head.bias.data[1] -= plain_logits("model", texts).diff().median() + 1e-4
        model.save_pretrained("model")


@pytest.mark.parametrize("kind", ["bert", "distilbert", "roberta", "mpnet", "deberta-v2", "llama"])
def test_predictions_have_float32s_classes_and_nearly_its_probabilities(kind):
    (rows := reviews()).to_csv("rows.csv")
    save_unsure_model(rows.text, kind)
    expected = plain_logits("model", rows.text).softmax(dim=1).numpy()
    for fast, tolerance in (("true", 0.03), ("false", 1e-5)):
        flags = ["--model", "model", "--dataset", "rows.csv", "--text_column", "text", "--fast_path", fast]
        assert main(["predict", *flags, "--output_file", f"{fast}.csv"]) == 0
        predicted = pd.read_csv(f"{fast}.csv")
        assert list(predicted.prediction) == [NAMES[number] for number in expected.argmax(axis=1)]
        np.testing.assert_allclose(predicted.iloc[:, -2:], expected, atol=tolerance)


def test_rounding_alone_would_change_classes(monkeypatch):
    if not arithmetic._has_bf16():
        pytest.skip("needs bf16")
    save_unsure_model((rows := reviews(600)).text)
    expected = [NAMES[number] for number in plain_logits("model", rows.text).argmax(dim=1).tolist()]
    assert [row[0]["label"] for row in mc.pipeline("model")(list(rows.text))] == expected
    monkeypatch.setattr(Recheck, "__call__", lambda self, rounded, logits_for: rounded)
    assert [row[0]["label"] for row in mc.pipeline("model")(list(rows.text))] != expected


@pytest.mark.parametrize("shape", [(1, False), (2, False), (5, False), (4, True)], ids=str)
def test_a_recheck_restores_every_decision_from_few_rows(shape):
    (width, is_multi_label), generator, asked = shape, np.random.default_rng(0), []
    exact = generator.normal(0, 3, (5000, width))
    rounded = exact + generator.normal(0, 0.01, exact.shape)
    rechecked = Recheck(is_multi_label)(rounded, lambda rows: asked.extend(rows) or exact[rows])
    decide = (lambda logits: logits > 0) if is_multi_label or width == 1 else (lambda logits: logits.argmax(axis=1))
    assert (decide(rechecked) == decide(exact)).all() and (decide(rounded) != decide(exact)).sum() > 1
    assert len(set(asked)) == len(asked) < 1000
    rounded[7] = np.nan  # after which no row is trusted
    assert (Recheck(is_multi_label)(rounded, exact.__getitem__) == exact).all()


def test_a_threshold_is_judged_in_float32(passes):
    save_unsure_model((rows := reviews()).text)
    chances = plain_logits("model", rows.text).softmax(dim=1)[:, 1].numpy()
    threshold = float(np.sort(chances)[40:42].mean())
    found = mc.audit("model", rows[["text", "label"]], threshold=threshold, discover=False, heat_maps=False)
    assert list(read_predictions(found.folder)["all"].predictions) == list(chances >= threshold)
    assert list(found.predict(rows.text.tolist(), threshold=threshold).prediction == "pos") == list(
        chances >= threshold
    )
    assert not any(is_rounded for _, is_rounded in passes)


def test_a_frozen_runs_stored_predictions_are_those_of_its_saved_model():
    save_unsure_model((rows := reviews(600)).text)
    rows["label"] = np.random.default_rng(0).permutation(rows["label"])  # so that its head is unsure of every row
    flags = {"freeze_backbone": True, "max_steps": 3, "discover": False, "heat_maps": False}
    run = mc.train(rows[["text", "label"]], model="model", output_dir="run", **flags)
    for stored in read_predictions(run.folder).values():
        texts = rows.text[list(map(int, stored.row_ids.to_pylist()))]
        assert list(stored.predictions) == plain_logits("run", texts).argmax(dim=1).tolist()


def test_a_repair_repeats_no_row_of_the_audit_and_each_precision_has_its_own_cache(passes):
    save_unsure_model((rows := reviews()[["text", "label"]]).text)
    quick = {"discover": False, "heat_maps": False}
    mc.audit("model", rows, **quick)
    assert (len(rows), arithmetic._has_bf16()) in passes
    passes.clear()
    mc.audit("model", rows, **quick)
    mc.repair("model", rows, shortcuts=[], freeze_backbone=True, **quick)
    assert sum(n_rows for n_rows, _ in passes if n_rows > 1) < len(rows) / 4  # only rows near a decision
    exact = read_predictions(mc.audit("model", rows, fast_path=False, output_dir="exact", **quick).folder)["all"].logits
    np.testing.assert_allclose(exact, plain_logits("model", rows.text), atol=1e-4)


def test_predicting_stores_nothing_of_new_rows(tmp_path):
    save_unsure_model((rows := reviews()).text)
    found = mc.audit("model", rows[["text", "label"]][:50], discover=False, heat_maps=False)
    before = sorted((tmp_path / "cache").rglob("*.npy"))
    found.predict(rows.text[50:].tolist())
    assert before and sorted((tmp_path / "cache").rglob("*.npy")) == before


def test_weights_that_change_in_place_are_rounded_anew():
    save_unsure_model((rows := reviews()).text)
    found = mc.audit("model", rows[["text", "label"]][:20], discover=False, heat_maps=False)
    for weight in (model := found.classifier.model).bert.encoder.parameters():
        weight.data *= -1
    model.save_pretrained("changed")
    expected = plain_logits("changed", rows.text).softmax(dim=1)
    np.testing.assert_allclose(found.predict(rows.text.tolist()).iloc[:, 1:], expected, atol=0.03)
