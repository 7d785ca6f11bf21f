"""Texts and pairs of texts."""

import re
import shlex
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from hf_margctrl.data.columns import TEXT_COLUMNS, column_key, guess_column, match_column, only_input
from hf_margctrl.data.modalities.base import Columns, Example, Folders, Modality
from hf_margctrl.data.values import Column, as_text, filled_cells, is_blank, is_text
from hf_margctrl.errors import InputError

PAIR_COLUMNS = (
    ("text", "text_pair"),
    ("premise", "hypothesis"),
    ("sentence1", "sentence2"),
    ("question1", "question2"),
    ("text1", "text2"),
    ("text_a", "text_b"),
    ("prem", "hyp"),
    ("question", "sentence"),
)

PAIRED = {
    *(column_key(name) for pair in PAIR_COLUMNS for name in pair),
    *("answer", "response", "reply", "claim", "evidence", "context", "query", "passage", "prompt"),
} - {"text"}
REMARKS = re.compile(r"(?i)note|remark|rationale|explanation|reason|source|name|author|address|url|date|label|predict")
FEWEST_WORDS_IN_A_SECOND_TEXT = 4


class Texts(Modality):
    name: str = "text"
    regime = "text"
    pipeline_tag = "text-classification"
    columns: tuple[str, ...] = ("text", "text_pair")
    flag = "--text_column"
    default_model = concept_model = "sentence-transformers/all-MiniLM-L6-v2"
    biased_models: tuple[str, ...] = ("bag-of-words",)
    auto_class = "AutoModelForSequenceClassification"
    default_max_length = 512
    has_clusters = False

    def find(self, sample: Columns) -> list[str]:
        texts = [name for name, column in sample.items() if is_text(column)]
        for names in PAIR_COLUMNS:
            if len(pair := [found for name in names if (found := match_column(texts, name))]) == 2:
                return pair
        if not (usual := guess_column(texts, TEXT_COLUMNS, self.flag)):
            return []
        if second := next((name for name in texts if _may_be_second_text(name, sample[name], sample[usual])), None):
            raise InputError(
                f"The column {second!r} may be a second input beside {usual!r}. To read pairs, pass "
                f"{shlex.join([self.flag, usual, second])}; else {shlex.join([self.flag, usual])}."
            )
        return [usual]

    def find_likely(self, sample: Columns) -> list[str]:
        prose = [name for name in sample if _reads_as_prose(sample[name]) and column_key(name) not in ("id", "rowid")]
        return only_input(prose, TEXT_COLUMNS, self.flag)

    def read(self, table: pa.Table, names: list[str], folders: Folders) -> tuple[Columns, np.ndarray]:
        texts = [as_text(table[name], name).fill_null("") for name in names]
        return dict(zip(self.columns, texts, strict=False)), np.logical_and.reduce(list(map(is_blank, texts)))

    def example(self, row: Mapping[str, Any]) -> Example:
        return Example(text="\n".join(filter(None, map(row.get, self.columns))))

    def batches(self, split: Any, processor: Any, max_length: int | None) -> Any:
        from hf_margctrl.data.modalities.text_batches import TextInputs

        return TextInputs(split, processor, min(max_length or sys.maxsize, processor.model_max_length))

    def is_read_by(self, config: Any) -> bool:
        from transformers import MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING as CLASSIFIERS

        return type(config) in CLASSIFIERS or self.auto_class in (getattr(config, "auto_map", None) or {})

    def read_processor(self, name: str, config: Any, trust_remote_code: bool, **options: Any) -> Any:
        from transformers import AutoTokenizer

        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=trust_remote_code, **options)
        # Where a model was saved without its tokenizer, transformers makes one that knows no words.
        if len(tokenizer) <= len(set(tokenizer.all_special_ids)) + 1:
            raise InputError(f"{name!r} has no tokenizer. Save the model's own beside it, with `save_pretrained`.")
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        if 0 < (n_positions := getattr(config, "max_position_embeddings", 0)) < tokenizer.model_max_length:
            tokenizer.model_max_length = n_positions - 2  # RoBERTa and its kin reserve two
        return tokenizer

    def fit(self, config: Any, processor: Any, image_size: int | None) -> Any:
        config.get_text_config().pad_token_id = processor.pad_token_id
        return processor

    def adapt_processor(self, processor: Any, max_length: int | None) -> None:
        if max_length:
            processor.model_max_length = min(processor.model_max_length, max_length)

    def is_read_as_stock(self, splits: Mapping[str, Any], processor: Any) -> bool:
        return True


def _reads_as_prose(column: Column) -> bool:
    """Mostly different values, of several words or of a script that has no spaces."""
    cells = filled_cells(column)
    wordy = sum(bool(re.search(r"[^\W\d]\S*\s+\S*[^\W\d]|[\u0e00-\u0eff\u3040-\u9fff]{3}", cell)) for cell in cells)
    return 2 * wordy > len(cells) and 4 * len(set(cells)) > len(cells)


def _may_be_second_text(name: str, column: Column, first: Column) -> bool:
    """Not a remark, and not the first text again, whether shortened, cleaned or whole."""
    words = [
        [set(re.findall(r"\w+", (cell or "").casefold())) for cell in cells.to_pylist()] for cells in (column, first)
    ]
    if column_key(name) in PAIRED:
        return words[0] != words[1] and (
            any(len(first_words) > 1 for first_words in words[0]) or _reads_as_prose(column)
        )
    is_repeat = (
        np.mean([first_words <= other or other <= first_words for first_words, other in zip(*words, strict=True)]) > 0.9
    )
    is_long = np.median(list(map(len, words[0]))) >= FEWEST_WORDS_IN_A_SECOND_TEXT
    return bool(is_long and not is_repeat and not REMARKS.search(name)) and _reads_as_prose(column)
