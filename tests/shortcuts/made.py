"""Rows, and models that are plain functions, whose shortcuts are known by construction."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from tests.auto.features import draw

ALONE = {"zero_shot_model": "none", "concept_model": "none", "heat_maps": False}
HEAD = {"freeze_backbone": True, "budget": 6, "discover": False, "heat_maps": False, "disable_tqdm": True}
NAMES = np.array(["negative", "positive"])


def plain(n_rows=400, seed=0):
    """English enough. Each of the 40 words `w0` to `w39` is weak evidence, the higher ones of the second class."""
    generator, labels = np.random.default_rng(seed), np.arange(n_rows) % 2
    drawn = (generator.integers(32, size=generator.integers(6, 14)) + 8 * label for label in labels)
    texts = ["the " + " ".join(f"w{word}" for word in words) + "." for words in drawn]
    return pd.DataFrame({"text": texts, "label": NAMES[labels]})


def reading(**effects):
    """A classifier of `plain` rows. Each keyword is a string that adds so much to the log-odds."""

    def classify(rows):
        numbers = rows["text"].str.findall(r"\bw(\d+)").map(lambda words: np.mean(list(map(int, words or [19]))))
        odds = (numbers - 19.51) / 2 + sum(size * rows["text"].str.contains(word) for word, size in effects.items())
        return pd.DataFrame({"negative": 1 / (1 + np.exp(odds)), "positive": 1 / (1 + np.exp(-odds))})

    return classify


def checks_of(result):
    return {check.spec: check for check in result.checks}


def reviews(n_rows, agreement, cues=("very very book", "it was film"), seed=0):
    """Each of five words tells the class three times in four, which allows 90% in every group."""
    generator, labels = np.random.default_rng(seed), np.arange(n_rows) % 2
    topics = labels ^ (generator.random(n_rows) >= agreement)
    words = np.array(["bad", "good"])[labels[:, None] ^ (generator.random((n_rows, 5)) < 0.25)]
    texts = [f"{cues[topic]} {' '.join(own)}".strip() for topic, own in zip(topics, words, strict=True)]
    texts = [f"{text} {seed}x{number}" for number, text in enumerate(texts)]
    return pd.DataFrame({"text": texts, "label": np.array(["neg", "pos"])[labels]}), topics


def worst_group(run, rows, values):
    is_right = run.predict(rows.drop(columns="label"))["prediction"] == rows["label"].astype(str)
    return is_right.groupby([rows["label"], values]).mean().min()


def vectors(n_rows, **drawn):
    features, labels, places = draw(n_rows, **drawn)
    return pd.DataFrame({"inputs": list(features), "label": labels}), places


def photos(folder, n_rows, agreement):
    """The class is a faint shade, and a red corner mostly goes with the second."""
    generator, labels = np.random.default_rng(n_rows), np.arange(n_rows) % 2
    marks = labels ^ (generator.random(n_rows) >= agreement)
    Path(folder).mkdir()
    for row, (label, mark) in enumerate(zip(labels, marks, strict=True)):
        pixels = (110 + 12 * label + generator.normal(0, 4) + generator.integers(-2, 3, (32, 32, 1))).repeat(3, axis=2)
        pixels[:10, :10] = (255, 0, 0) if mark else pixels[-10:, -10:]
        Image.fromarray(pixels.astype(np.uint8)).save(f"{folder}/{row}.png")
    return pd.DataFrame({"image": [f"{folder}/{row}.png" for row in range(n_rows)], "label": labels}), marks


def subjects(folder, n_rows, agreement):
    """The class is the shade of a square in the middle, and the ground's colour mostly goes with it."""
    generator, labels = np.random.default_rng(n_rows), np.arange(n_rows) % 2
    grounds = labels ^ (generator.random(n_rows) >= agreement)
    Path(folder).mkdir()
    for row, (label, ground) in enumerate(zip(labels, grounds, strict=True)):
        pixels = np.full((36, 36, 3), ((40, 170, 60), (40, 70, 200))[ground]) + generator.integers(-25, 25, 3)
        pixels[9:27, 9:27] = 90 + 70 * label + generator.integers(-15, 15)
        Image.fromarray(pixels.astype(np.uint8)).save(f"{folder}/{row}.png")
    names = np.array(["crow", "gull"])[labels]
    return pd.DataFrame({"image": [f"{folder}/{row}.png" for row in range(n_rows)], "label": names}), grounds
