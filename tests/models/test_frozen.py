import numpy as np
import pytest
from datasets import Dataset

from hf_margctrl.data.batches import Rows
from hf_margctrl.data.modalities.text_batches import TextInputs
from hf_margctrl.models.frozen import FrozenBackbone
from hf_margctrl.models.heads import headless
from hf_margctrl.models.inference import predict_logits
from tests import tiny


def texts(n_rows, seed):
    return Rows(TextInputs(Dataset.from_list(tiny.reviews(n_rows, seed)), tiny.tokenizer(), 32), np.arange(n_rows))


@pytest.mark.parametrize(("n_logits", "has_bias"), [(1, True), (2, False), (3, True)])
def test_the_models_own_head_gives_its_logits_on_the_features_of_further_rows(n_logits, has_bias):
    model, further = tiny.text_model(n_logits), texts(12, seed=1).select(np.array([7, 2, 2, 9]))
    model.classifier.bias = model.classifier.bias if has_bias else None
    logits = predict_logits(model, further)
    with headless(model):
        features = predict_logits(model, further)
    backbone = FrozenBackbone(model, [], {"train": texts(20, seed=0)})
    backbone.with_head(backbone.new_head())
    rows = backbone.rows(further)
    np.testing.assert_allclose(predict_logits(backbone.own_head(), rows), logits, atol=1e-5)
    np.testing.assert_allclose(backbone.raw_features(rows), features, atol=1e-5)
