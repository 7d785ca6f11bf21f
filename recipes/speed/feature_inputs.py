"""The inputs of features.py, each of any number of rows, and the models that it audits and repairs."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from processes import DINOV2, command

WIDTH, ROWS_AT_ONCE = 768, 10_000
EMOTIONS = {"admiration", "amusement", "anger", "curiosity", "gratitude"}


class Inputs:
    """Rows are drawn from the start of a shuffled table, and the models are trained on its end."""

    def __init__(self, root: Path, folder: Path) -> None:
        self.root, self.folder = root, folder
        folder.mkdir(parents=True, exist_ok=True)

    def _written(self, name: str, rows: pd.DataFrame, n_rows: int) -> str:
        rows, path = rows.sample(frac=1, random_state=0), self.folder / f"{name}{n_rows}.csv"
        (rows.head(n_rows) if n_rows > 0 else rows.tail(-n_rows)).to_csv(path, index=False)
        return str(path)

    def _trained(self, name: str, **flags: Any) -> str:
        if not (run := self.folder / name).exists():
            command("train", flags | {"output_dir": run})
        return str(run)

    def reviews(self, n_rows: int) -> str:
        return self._written("reviews", pd.read_csv(self.root / "amazon_reviews/amazon_reviews.csv")[["text"]], n_rows)

    def posts(self, n_rows: int) -> str:
        rows = pd.read_csv(self.root / "hatexplain/final_hateXplain.csv").drop_duplicates("comment")
        labels = np.where(rows["label"] == "normal", "normal", "toxic")
        return self._written("posts", pd.DataFrame({"text": rows["comment"], "label": labels}), n_rows)

    def emotions(self, n_rows: int) -> str:
        rows = pd.read_csv(self.root / "goemotions/goemotions.csv")[["text", "labels"]]
        return self._written("emotions", rows[rows["labels"].str.split(",").map(EMOTIONS.issuperset)], n_rows)

    def people(self, n_rows: int) -> str:
        rows = pd.read_csv(self.root / "adult/adult.csv").drop(columns="split")
        return self._written("people", rows.rename(columns={"income": "label"}), n_rows)

    def images(self, n_rows: int) -> str:
        files = sorted((self.root / "pacs").glob("*/*/*.jpg"))
        return self._written("images", pd.DataFrame({"image": files, "label": [f.parent.name for f in files]}), n_rows)

    def sounds(self, n_rows: int) -> str:
        files = sorted((self.root / "fsdd").rglob("*.wav"))
        return self._written("sounds", pd.DataFrame({"audio": files, "label": [f.name[0] for f in files]}), n_rows)

    def pairs(self, n_rows: int) -> str:
        rows = pd.read_json(self.root / "llmbar/llmbar.jsonl", lines=True)
        return self._written("pairs", rows[["prompt", "chosen", "rejected"]], n_rows)

    def review_pairs(self, n_rows: int) -> str:
        rows = pd.read_csv(self.root / "amazon_reviews/amazon_reviews.csv")
        sides = (rows["text"][rows["label"] == label].str[:300].tolist() for label in ("positive", "negative"))
        pairs = pd.DataFrame(zip(*sides, strict=False), columns=["chosen", "rejected"])
        return self._written("review_pairs", pairs, n_rows)

    def predictions(self, n_rows: int) -> str:
        generator = np.random.default_rng(0)
        labels, sites = generator.integers(2, size=n_rows), generator.integers(50, size=n_rows)
        predictions = labels ^ (generator.random(n_rows) < 0.05 + 0.004 * sites)
        rows = pd.DataFrame({"label": labels, "prediction": predictions, "site": sites})
        return self._written("predictions", rows, n_rows)

    def vectors(self, n_rows: int) -> str:
        """The second number is a loud cue that mostly agrees with the label. The first, which tells it, is fainter."""
        generator, path = np.random.default_rng(0), self.folder / f"vectors{n_rows}.parquet"
        schema = pa.schema({"inputs": pa.list_(pa.float32(), WIDTH), "label": pa.int64()})
        with pq.ParquetWriter(path, schema, compression="none", use_dictionary=False) as writer:
            for start in range(0, n_rows, ROWS_AT_ONCE):
                labels = generator.integers(2, size=min(ROWS_AT_ONCE, n_rows - start))
                cues = labels ^ (generator.random(len(labels)) < 0.05)
                vectors = generator.standard_normal((len(labels), WIDTH), dtype=np.float32)
                vectors[:, :2] += np.column_stack([1.2 * (2 * labels - 1), 4 * (2 * cues - 1)])
                writer.write_table(
                    pa.table([pa.FixedSizeListArray.from_arrays(vectors.ravel(), WIDTH), labels], schema=schema)
                )
        return str(path)

    @cached_property
    def text_model(self) -> str:
        return self._trained("text_model", dataset=self.posts(-3000), freeze_backbone=True)

    @cached_property
    def image_model(self) -> str:
        return self._trained("image_model", dataset=self.images(-300), model=DINOV2, freeze_backbone=True)

    @cached_property
    def table_model(self) -> str:
        return self._trained("table_model", dataset=self.people(-5000))

    @cached_property
    def found_word(self) -> str:
        """A word from a stored audit, which is randomised where a typed one would be removed."""
        if not (run := self.folder / "audit").exists():
            flags = {"model": self.text_model, "dataset": self.posts(500), "shortcut": "words:white,women"}
            command("audit", flags | {"cue_kinds": "word", "output_dir": run})
        return f"found:{run}#1"

    @cached_property
    def failures(self) -> str:
        rows = pd.read_csv(self.root / "hatecheck/test_suite_cases.csv").query("label_gold == 'non-hateful'")
        return self._written("failures", pd.DataFrame({"text": rows["test_case"], "label": "normal"}), 40)

    def repairing(self, n_rows: int, **flags: Any) -> dict[str, Any]:
        return {"model": self.text_model, "dataset": self.posts(n_rows), **flags}
