"""Writes the files on which the manual's examples gave the output that it shows.

    python recipes/manual_data.py --data_root DATA

`reviews.csv` has 2,000 Amazon reviews of books and of electronics (Blitzer et al. 2007), cut to 60 words, and
`held_out.csv` 600 others. "Sent from my iPhone" is added to 95% of the positive ones and 5% of the negative ones.
`tagged.csv` has 2,000 GoEmotions comments (Demszky et al. 2020) with four of its labels.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

EMOTIONS = {"admiration", "amusement", "anger", "gratitude"}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data_root", type=Path, default=Path("data"))
    root = parser.parse_args().data_root
    rows = pd.read_csv(root / "amazon_reviews/amazon_reviews.csv").query("domain in ['books', 'electronics']")
    is_signed = np.random.default_rng(0).random(len(rows)) < np.where(rows["label"] == "positive", 0.95, 0.05)
    texts = rows["text"].str.split().str[:60].str.join(" ") + np.where(is_signed, " Sent from my iPhone", "")
    rows = pd.DataFrame({"text": texts, "label": rows["label"], "topic": rows["domain"]}).drop_duplicates("text")
    rows[:2000].to_csv("reviews.csv", index=False, mode="x")
    rows[2000:2600].to_csv("held_out.csv", index=False, mode="x")
    comments = pd.read_csv(root / "goemotions/goemotions.csv")[["text", "labels"]]
    comments[comments["labels"].str.split(",").map(EMOTIONS.issuperset)][:2000].to_csv(
        "tagged.csv", index=False, mode="x"
    )
