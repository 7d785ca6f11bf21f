"""Generated reviews whose words hint at the label, and a phrase that nearly gives it away."""

import numpy as np
import pandas as pd

PHRASE = "sent from my iphone"


def reviews(n_rows=1200, agreement=0.95, seed=0, classes=("neg", "pos")):
    generator = np.random.default_rng(seed)
    labels = np.arange(n_rows) % len(classes)
    signed = (labels == 1) == (generator.random(n_rows) < agreement)
    texts = [
        " ".join(f"w{word}" for word in generator.integers(30, size=8) + 8 * label) + " Sent from my iPhone" * int(has)
        for label, has in zip(labels, signed, strict=True)
    ]
    return pd.DataFrame({"review": texts, "label": np.array(classes)[labels]})


def worst_group(result, frame):
    """By pandas alone."""
    is_right = result.predict(frame)["prediction"] == frame["label"]
    return is_right.groupby([frame["label"], frame["review"].str.contains("iPhone")]).mean().min()
