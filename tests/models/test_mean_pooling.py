"""Sentence encoders are read by the mean of their tokens, except by work that began with the pooler."""

import numpy as np
import pandas as pd
import pytest
import torch
from transformers import AutoModel, AutoModelForSequenceClassification, pipeline

import hf_margctrl as mc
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
