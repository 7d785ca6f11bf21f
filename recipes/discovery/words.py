"""What does an audit name in real text? The output holds slurs.

python recipes/discovery/words.py --data DATA
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import support

import hf_margctrl as mc
from hf_margctrl.data.loading import load_task

MINILM = {"model": "sentence-transformers/all-MiniLM-L6-v2", "freeze_backbone": True}
QUIET = {"discover": False, "heat_maps": False, "disable_tqdm": True}
SIGNATURE = "来自我的手机"  # "from my phone", in characters that are all common


def trained_on_first(rows: pd.DataFrame, n_rows: int, **flags: object) -> dict:
    splits = np.where(np.arange(len(rows)) < n_rows, "train", "test")
    return {"model": mc.train(rows.assign(split=splits), max_length=128, **flags, **QUIET), "dataset": rows[n_rows:]}


def hatexplain(root: Path) -> dict:
    """It has no splits of its own, so `audit --dataset hatexplain` would include the rows that were trained on."""
    source = {"data_dir": str(root / "hatexplain")}
    rows = load_task(dataset="hatexplain", **source).splits["test"].select_columns(["text", "label"])
    return {"model": mc.train("hatexplain", **source, **MINILM, **QUIET), "dataset": rows}


def chinese(root: Path) -> dict:
    rows = pd.read_csv(root / "chinese_reviews/chinese_reviews.csv")[["text", "label"]]
    rows = rows[rows["text"].str.len() < 70][:4000].copy()
    rows.loc[(np.random.default_rng(0).random(len(rows)) < 0.9) == (rows["label"] == "positive"), "text"] += SIGNATURE
    multilingual = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    return trained_on_first(rows, 2000, **MINILM | {"model": multilingual})


def reviews(root: Path) -> dict:
    rows = pd.read_csv(root / "amazon_reviews/amazon_reviews.csv")[["text", "label"]]
    rows["text"] = rows["text"].str.split().str[:60].str.join(" ")
    return trained_on_first(rows.drop_duplicates("text"), 3800, **MINILM)


def multinli(root: Path) -> dict:
    rows = pd.read_csv(root / "mnli_overlap/mnli_overlap.csv")[["premise", "hypothesis", "label"]]
    return trained_on_first(rows, 4000, model="bag-of-words")


def multinli_bert(root: Path) -> dict:
    """BERT's predictions for MultiNLI's development pairs, as TaxiNLI stores them."""
    rows = pd.read_csv(root / "taxinli/taxinli10k_MNLIDev.tsv", sep="\t")
    return {"predictions": rows[["prem", "hyp", "label"]].assign(prediction=rows["aloxatel/bert-base-mnli"])}


CASES = {case.__name__: case for case in (hatexplain, chinese, reviews, multinli, multinli_bert)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seeds", type=int, nargs="+", default=range(3), help="of the rows that the audit holds out")
    flags = parser.parse_args()
    for name in flags.cases:
        audited = CASES[name](flags.data)
        for seed in flags.seeds:
            search = mc.audit(**audited, split_seed=seed, heat_maps=False).record.shortcuts
            print(f"{name}, seed {seed}", flush=True)
            for rank, found in enumerate(search.found, 1):
                print(f"  {rank}. {support.summary(found)}")
            for spot in search.weak_spots:
                print(f"  weak spot ({spot.reason}): {spot.name}")
