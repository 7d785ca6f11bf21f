"""Results and predictions whose every figure is known, made without training."""

import io

import numpy as np
import pyarrow as pa
from PIL import Image

from hf_margctrl.data.modalities.base import Example
from hf_margctrl.results.predictions import SplitPredictions


def birds(wrong=(0, 10, 40, 0), size=100, labels=("crow", "duck"), places=("land", "water"), logits=True):
    """`size` rows of each class in each place. A group's first rows are wrong, the very first by the widest margin."""
    groups, position = np.divmod(np.arange(len(wrong) * size), size)
    classes = groups // len(places)
    margins = np.where(position < np.take(wrong, groups), np.where(position == 0, -3.0 - groups, -1.0), 2.0)
    scores = np.zeros((len(groups), 2))
    scores[np.arange(len(groups)), classes] = margins
    return SplitPredictions(
        row_ids=pa.array([f"r{row}" for row in range(len(groups))]),
        labels=classes,
        predictions=scores.argmax(axis=1),
        logits=scores if logits else None,
        label_names=list(labels),
        group_columns={"place": pa.array(np.take(places, groups % len(places)))} if len(places) > 1 else {},
    )


def audit_of(rows, **more):
    described = {"kind": "audit", "model": {"name": "net"}, "dataset": {"name": "birds"}}
    return described | {"splits": {"test": rows.summary()}} | more


def shortcuts(word="pond", label="crow"):
    control = {"edit": "remove other words", "n": 50, "flipped": 2, "interval": [0.01, 0.13]}
    found = {
        "kind": "word",
        "cue": f'contains "{word}"',
        "label": label,
        "n": 50,
        "accuracy": 0.42,
        "interval": [0.29, 0.56],
        "rest_accuracy": 0.97,
        "p_value": 0.004,
        "word": word,
        "examples": ["r100", "r101"],
        "confirmation": {
            "edit": f"remove {word}",
            "n": 50,
            "flipped": 21,
            "interval": [0.29, 0.56],
            "control": control,
        },
    }
    counts = {"tried": 1200, "found_on": 200, "measured_on": 200}
    return {"split": "test", **counts, "found": [found], "weak_spots": [found | {"reason": "labels look noisy"}]}


def verdict(erm, chosen, outcome="better", text="The fix worked."):
    return {
        "outcome": outcome,
        "text": text,
        "split": "test",
        "groups": "model-labelled",
        "difference": {"value": 0.25, "interval": [0.16, 0.34]},
        "accuracy_change": 0.0,
        "chosen": chosen.summary(),
        "erm": erm.summary(),
    }


def text_example(row_id):
    return Example(text=f"Row {row_id} ponders by a Pond.")


def picture_example(row_id):
    encoded = io.BytesIO()
    Image.new("RGB", (40, 30), "teal").save(encoded, "JPEG")
    return Example(thumbnail=encoded.getvalue())
