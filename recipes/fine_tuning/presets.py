"""Do the fine-tuning presets work for each kind of backbone? ERM on small real tasks, by validation accuracy alone.

python recipes/fine_tuning/presets.py --data_root DATA
"""

import argparse
import time
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import hf_margctrl as mc

N_TRAIN, N_VALIDATION = 600, 600
BACKBONES = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "distilbert": "distilbert/distilbert-base-uncased",
    "resnet18": "timm/resnet18.a1_in1k",
    "dinov2": "facebook/dinov2-small",
}
MODES = {"frozen": {"freeze_backbone": True}, "layers": {"train_layers": 2}, "lora": {"lora": True}, "full": {}}


def reviews(root: Path) -> tuple[pd.DataFrame, dict]:
    return pd.read_csv(root / "amazon_reviews/amazon_reviews.csv")[["text", "label"]], {"max_length": 40}


def pictures(root: Path) -> tuple[pd.DataFrame, dict]:
    paths = sorted((root.resolve() / "pacs").glob("*/*/*.jpg"))
    rows = pd.DataFrame({"image": map(str, paths), "label": [path.parent.name for path in paths]})
    return rows.sample(frac=1, random_state=0), {"image_size": 112}


def measure(root: Path, backbone: str, mode: str, **flags: object) -> str:
    rows, own = (reviews if backbone in ("minilm", "distilbert") else pictures)(root)
    splits = np.repeat(["train", "validation", "test"], [N_TRAIN, N_VALIDATION, 30])
    quiet, started = {"discover": False, "heat_maps": False, "disable_tqdm": True}, time.monotonic()
    rows = rows[: len(splits)].assign(split=splits)
    run = mc.train(rows, model=BACKBONES[backbone], **(own | MODES[mode] | quiet | flags))
    return f"{100 * run.splits['validation'].label_balanced_accuracy:.1f} in {time.monotonic() - started:.0f} s"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_root", type=Path, required=True, help="holds amazon_reviews/ and pacs/")
    parser.add_argument("--backbones", nargs="+", choices=BACKBONES, default=list(BACKBONES))
    parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
    given = parser.parse_args()
    for backbone, mode in product(given.backbones, given.modes):
        for fit_head in [None] if mode == "frozen" else [True, False]:
            print(
                backbone, mode, f"{fit_head=}:", measure(given.data_root, backbone, mode, fit_head=fit_head), flush=True
            )
