"""Train on groups of equal size, and tile a random sample of the misclassified images to look for wrong labels.

The strip under each image of gallery.png shows its label: white for blond or waterbird, and black otherwise.
gallery.csv names the rows in the same order.
"""

import math
import sys
from collections.abc import Sequence
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
from PIL import Image, ImageOps
from support.real_data import parser_for, run_as_script

from hf_margctrl import cli
from hf_margctrl.data.loading import load_task
from hf_margctrl.data.modalities.decoding import open_image
from hf_margctrl.errors import InputError
from hf_margctrl.results.stored import read_predictions
from hf_margctrl.results.wording import never_a_formula

MOST_IMAGES, COLUMNS = 80, 10
SIDE, STRIP, GAP = 128, 14, 6  # in pixels


def tile(images: Sequence[Image.Image], strip_shades: Sequence[int]) -> Image.Image:
    width, height = SIDE + GAP, SIDE + STRIP + GAP
    sheet = Image.new("RGB", (GAP + COLUMNS * width, GAP + math.ceil(len(images) / COLUMNS) * height), "steelblue")
    for index, (image, shade) in enumerate(zip(images, strip_shades, strict=True)):
        cell = Image.new("RGB", (SIDE, SIDE + STRIP), (shade,) * 3)
        cell.paste(ImageOps.fit(image, (SIDE, SIDE)))
        sheet.paste(cell, (GAP + index % COLUMNS * width, GAP + index // COLUMNS * height))
    return sheet


def main(argv: Sequence[str] | None = None) -> None:
    flags, others = parser_for(__doc__, "gallery.yaml", "all flags of `hf-margctrl train`").parse_known_args(argv)
    train_flags = ["--config", flags.config, *others]
    settings = cli.parse_settings("train", train_flags)
    task = load_task(**settings.data_keywords())
    if task.kind != "image" or settings.output_dir is None:
        raise InputError("The gallery needs a --dataset of images, and an --output_dir.")
    if status := cli.main(["train", *train_flags]):
        sys.exit(status)

    # Validation rows, so that whatever is learnt from looking at them leaves the test split unseen.
    folder = Path(settings.output_dir).expanduser()
    scored = read_predictions(folder)["validation"]
    wrong = np.flatnonzero(scored.predictions != scored.labels)
    shown = np.random.default_rng(0).permutation(wrong)[:MOST_IMAGES]
    files = task.splits["validation"].cast_column("image", datasets.Image(decode=False))[shown.tolist()]["image"]
    shades = np.linspace(0, 255, len(task.label_names)).astype(int)[scored.labels[shown]]
    tile([open_image(file["bytes"] or file["path"]) for file in files], shades.tolist()).save(folder / "gallery.png")
    names = np.array(task.label_names)
    key = {"label": names[scored.labels[shown]], "prediction": names[scored.predictions[shown]]}
    table = pd.DataFrame({"row_id": scored.row_ids.take(shown).to_pylist(), **key})
    table.map(never_a_formula).to_csv(folder / "gallery.csv", index=False)
    print(f"Wrote {folder / 'gallery.png'} and gallery.csv: {len(shown)} of {len(wrong)} validation mistakes.")
    print(f"The strip under each image shows its label, from black ({names[0]}) to white ({names[-1]}).")


if __name__ == "__main__":
    run_as_script(main)
