"""Rows and models whose right answers are known by construction."""

import numpy as np
import pandas as pd
import torch
from transformers import AutoModelForSequenceClassification, BertConfig

from tests import tiny

QUICK = {"discover": False, "heat_maps": False, "disable_tqdm": True}
WORDS = {"model": "bag-of-words", "max_steps": 60, "select": "last", **QUICK}


def reviews(n_rows=200, names=("neg", "pos"), seed=0):
    """All different. "bad" gives the first class, and "good" the second."""
    rows = pd.DataFrame(tiny.reviews(n_rows, seed))
    rows["text"] += [f" {seed}x{number}" for number in range(n_rows)]
    return rows.assign(label=rows["label"].map(dict(zip(("neg", "pos"), names, strict=True))))


def noise(n_rows=100, copies=1, seed=0):
    """Texts of rare words, whose labels can only be learnt by heart."""
    generator = np.random.default_rng(seed)
    texts = [" ".join(f"w{word}" for word in generator.integers(10**6, size=6)) for _ in range(n_rows)]
    rows = pd.DataFrame({"text": texts, "label": generator.permutation(np.arange(n_rows) % 2)})
    return pd.concat([rows] * copies).sample(frac=1, random_state=0).reset_index(drop=True)


@torch.no_grad()
def perfect_model(folder, names):
    """Its last class is that of texts with "good", and its first that of those with "bad"."""
    sizes = {"hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 4}
    config = BertConfig(vocab_size=15, max_position_embeddings=40, id2label=dict(enumerate(names)), **sizes)
    model = AutoModelForSequenceClassification.from_config(config)
    for name, weight in model.named_parameters():
        weight.fill_(name.endswith("LayerNorm.weight"))
    block, direction = model.bert.encoder.layer[0].attention, torch.tensor([1.0, -1, 0, 0])
    model.bert.embeddings.word_embeddings.weight[5:7] = torch.stack([direction, -direction])
    for layer in (block.self.value, block.output.dense, model.bert.pooler.dense):
        layer.weight.copy_(torch.eye(4))
    model.classifier.weight[-1] = direction
    model.save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return str(folder)
