"""Sentence encoders are read by the mean of their tokens, except by work that began with the pooler."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from transformers import AutoModel, AutoModelForSequenceClassification, pipeline

import hf_margctrl as mc
from hf_margctrl.cli import main
from hf_margctrl.models.heads import headless
from tests import tiny

ROWS = pd.DataFrame(tiny.reviews(60))
HEAD = {"freeze_backbone": True, "max_steps": 5, "discover": False}


@pytest.mark.parametrize("model_type", ["bert", "distilbert", "mpnet", "roberta"])
def test_the_saved_model_is_a_stock_one_whose_head_reads_the_mean_token(tmp_path, model_type):
    backbone = tiny.save_sentence_encoder(tmp_path / "encoder", model_type)
    run = mc.train(ROWS, model=backbone, output_dir=tmp_path / "run", **HEAD)
    inputs = tiny.tokenizer()(ROWS["text"].tolist(), padding=True, return_tensors="pt", return_token_type_ids=False)
    saved = AutoModelForSequenceClassification.from_pretrained(run.folder)
    with torch.no_grad(), headless(saved):
        tokens, mask = AutoModel.from_pretrained(backbone)(**inputs).last_hidden_state, inputs["attention_mask"]
        means, features = torch.nn.functional.normalize((tokens * mask[..., None]).sum(dim=1)), saved(**inputs).logits
    assert np.corrcoef(*((own - own.mean(dim=0)).flatten() for own in (means, features)))[0, 1] > 0.99

    stored = pd.read_parquet(run.folder / "predictions.parquet")
    answers = pipeline("text-classification", str(run.folder))(ROWS["text"][stored["row_id"].astype(int)].tolist())
    assert [answer["label"] for answer in answers] == stored["prediction"].tolist()


@pytest.mark.parametrize(("began_by_mean", "n_blocks"), [(True, 2), (False, 1)])
def test_an_unfinished_run_goes_on_with_the_features_that_it_began_with(tmp_path, monkeypatch, began_by_mean, n_blocks):
    flags = {"model": tiny.save_sentence_encoder(tmp_path / "encoder"), "output_dir": tmp_path / "run", **HEAD}
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr("hf_margctrl.training.fitting.score_run", None)
        mc.train(ROWS, **flags)
    if not began_by_mean:
        record = json.loads((path := tmp_path / "run" / "unfinished_run.json").read_bytes())
        path.write_text(json.dumps({key: record[key] for key in ("format_version", "identity", "preset")}))
    assert mc.load_model(mc.train(ROWS, **flags).folder).config.num_hidden_layers == n_blocks


def test_a_sweep_that_began_with_the_pooler_is_continued(tmp_path, monkeypatch):
    data, backbone = (
        tiny.write_csv(tmp_path / "rows.csv", tiny.reviews()),
        tiny.save_sentence_encoder(tmp_path / "bert"),
    )
    flags = f"sweep --dataset {data} --model {backbone} --freeze_backbone --loss erm --trials 1 --seeds 1 --max_steps 2"
    command = [*flags.split(), "--output_dir", str(tmp_path / "sweep")]
    with monkeypatch.context() as patch:
        patch.setattr("hf_margctrl.training.preparation.is_mean_pooled", lambda *_: False)
        assert main(command) == 0
    before = json.loads((tmp_path / "sweep" / "results.json").read_bytes())["trials"]
    monkeypatch.setattr("hf_margctrl.training.preparation.pool_by_mean", None)
    assert main(command) == 0
    assert json.loads((tmp_path / "sweep" / "results.json").read_bytes())["trials"] == before
