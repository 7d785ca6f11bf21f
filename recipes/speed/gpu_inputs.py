"""The generated data and the models with random weights on which gpu_check.py runs."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers
from PIL import Image

FILLER = ["the", "was", "very", "a", "it", "and"]
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film", "book", *FILLER]


def traits(n_rows: int) -> pd.DataFrame:
    """The label shows in four rows of five, so that a first stage makes mistakes. The place agrees as often."""
    generator = np.random.default_rng(0)
    label = np.arange(n_rows) % 2
    shown, place = (label ^ (generator.random(n_rows) < 0.2) for _ in range(2))
    return pd.DataFrame({"label": np.array(["no", "yes"])[label], "shown": shown, "place": place})


def write_images(folder: Path, n_rows: int, size: tuple[int, int]) -> None:
    folder.mkdir()
    generator, rows = np.random.default_rng(0), traits(n_rows)
    for number, row in enumerate(rows.itertuples()):
        pixels = np.full((32, 32, 3), (160, 60, 60) if row.place else (60, 60, 160))
        pixels[8:24, 8:24] = 220 if row.shown else 35
        image = Image.fromarray((pixels + generator.integers(-30, 30, pixels.shape)).astype(np.uint8))
        image.resize(size).save(folder / f"{number}.jpg", quality=90)
    rows["file_name"] = [f"{number}.jpg" for number in range(n_rows)]
    rows.drop(columns="shown").to_csv(folder / "metadata.csv", index=False)


def write_table(path: Path, n_rows: int) -> None:
    """Each row as a text and as two numbers, with one label and with two."""
    generator, rows = np.random.default_rng(0), traits(n_rows)
    fillers = (" ".join(generator.choice(FILLER, generator.integers(4, 12))) for _ in range(n_rows))
    rows["text"] = [
        f"{['bad', 'good'][row.shown]} {['book', 'film'][row.place]} {filler}"
        for row, filler in zip(rows.itertuples(), fillers, strict=True)
    ]
    rows["quiet"], rows["loud"] = rows.shown + generator.normal(0, 0.3, n_rows), 3.0 * rows.place
    rows["first"], rows["second"] = (rows.label == "yes").astype(int), rows.shown
    rows.to_csv(path, index=False)


def save_timm_model(folder: Path, architecture: str, side: int, images: Path) -> None:
    torch.manual_seed(0)
    settings = {"input_size": [3, side, side], "crop_pct": 1.0, "interpolation": "bilinear"}
    settings |= {"mean": [0.5] * 3, "std": [0.25] * 3}
    config = transformers.TimmWrapperConfig(architecture=architecture, pretrained_cfg=settings, initializer_range=0.1)
    model = transformers.TimmWrapperForImageClassification(config).train()
    # As in a pretrained model, BatchNorm's statistics suit the data. Otherwise a few steps would undo a fitted head.
    pixels = np.stack([Image.open(path).resize((side, side)) for path in sorted(images.glob("*.jpg"))[:32]])
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model((torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255 - 0.5) / 0.25)
    model.save_pretrained(folder)


def save_transformers(folder: Path) -> None:
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    sizes |= {"initializer_range": 0.2}
    parts = {
        "vit": [
            transformers.ViTModel(transformers.ViTConfig(image_size=32, patch_size=8, **sizes)),
            transformers.ViTImageProcessor(size={"height": 32, "width": 32}),
        ],
        "bert": [
            transformers.BertModel(transformers.BertConfig(vocab_size=len(WORDS), **sizes)),
            transformers.BertTokenizer(vocab={word: number for number, word in enumerate(WORDS)}, model_max_length=32),
        ],
    }
    for name, own in parts.items():
        for part in own:
            part.save_pretrained(folder / name)
