"""Text as batches: tokenised once, and padded to the longest row of each batch."""

from itertools import chain
from typing import Any

import datasets
import numpy as np
import torch

from hf_margctrl.data.batches import Inputs, Tensors
from hf_margctrl.data.row_cache import content_key

TOKENISED_AT_ONCE = 2048


class TextInputs(Inputs):
    """Keeps every row's tokens end to end in one array, four bytes a token."""

    lengths: np.ndarray

    def __init__(self, split: datasets.Dataset, tokenizer: Any, max_length: int) -> None:
        columns = [column for column in ("text", "text_pair") if column in split.column_names]
        pieces: dict[str, list[np.ndarray]] = {}
        lengths = []
        for batch in split.select_columns(columns).iter(TOKENISED_AT_ONCE):
            texts = [batch[column] for column in columns]
            encoded = tokenizer(*texts, truncation=True, max_length=max_length, return_attention_mask=False)
            lengths += [len(tokens) for tokens in encoded["input_ids"]]
            for name, rows in encoded.items():
                pieces.setdefault(name, []).append(np.fromiter(chain.from_iterable(rows), dtype=np.int32))
        self._tokens = {name: np.concatenate(arrays) for name, arrays in pieces.items()}
        self._padding = {"input_ids": tokenizer.pad_token_id, "token_type_ids": tokenizer.pad_token_type_id}
        self._pads_left = tokenizer.padding_side == "left"
        self.lengths = np.array(lengths)
        self._starts = np.cumsum(self.lengths) - self.lengths

    def fetch(self, positions: np.ndarray) -> Tensors:
        lengths = self.lengths[positions, None]
        width = int(lengths.max())
        steps = np.arange(width) - (width - lengths if self._pads_left else 0)
        real = (steps >= 0) & (steps < lengths)
        places = np.where(real, self._starts[positions, None] + steps, 0)
        batch = {name: np.where(real, flat[places], self._padding.get(name, 0)) for name, flat in self._tokens.items()}
        batch["attention_mask"] = real
        return {name: torch.from_numpy(values.astype(np.int64)) for name, values in batch.items()}

    def content_keys(self) -> list[bytes]:
        return [
            content_key(b"".join(flat[start : start + length].tobytes() for flat in self._tokens.values()))
            for start, length in zip(self._starts, self.lengths, strict=True)
        ]

    def recipe(self) -> Any:
        # The keys are of tokens, which already reflect the tokenizer and the truncation.
        return list(self._tokens)
