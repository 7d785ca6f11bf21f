"""Text as batches: tokenised once, and padded to the longest row of each batch."""

from dataclasses import dataclass
from itertools import chain
from typing import Any

import datasets
import numpy as np
import torch

from hf_margctrl.data.batches import Inputs, Tensors
from hf_margctrl.data.modalities.base import MULTILINGUAL_MODEL
from hf_margctrl.data.row_cache import content_key
from hf_margctrl.errors import InputError

TOKENISED_AT_ONCE = 2048
PADDING = "hf_margctrl_padding"  # the attribute under which a tokenizer carries its model's `Padding`

MOST_UNKNOWN = {True: 0.5, False: 0.9}  # of the words, for the default model and for one that was chosen


@dataclass(frozen=True)
class Padding:
    token: int
    side: str
    is_exact: bool = True  # a padded row gets the logits that it would get alone
    counted_token: int | None = None  # BART and T5 need as many of these in each row of a batch


def padding_of(tokenizer: Any) -> Padding:
    return vars(tokenizer).get(PADDING) or Padding(tokenizer.pad_token_id or 0, tokenizer.padding_side)


def set_padding(tokenizer: Any, padding: Padding) -> None:
    """As far as it can, the tokenizer itself pads so too, also once it is saved."""
    vars(tokenizer)[PADDING] = padding
    if padding.side != tokenizer.padding_side:
        tokenizer.padding_side = tokenizer.init_kwargs["padding_side"] = padding.side
    if padding.token != tokenizer.pad_token_id and padding.token in tokenizer.all_special_ids:
        tokenizer.pad_token = tokenizer.convert_ids_to_tokens(padding.token)


class TextInputs(Inputs):
    """Keeps every row's tokens end to end in one array, four bytes a token."""

    lengths: np.ndarray

    def __init__(self, split: datasets.Dataset, tokenizer: Any, max_length: int, **options: bool) -> None:
        columns = [column for column in ("text", "text_pair") if column in split.column_names]
        pieces: dict[str, list[np.ndarray]] = {}
        lengths = []
        for batch in split.select_columns(columns).iter(TOKENISED_AT_ONCE):
            texts = [batch[column] for column in columns]
            encoded = tokenizer(*texts, truncation=True, max_length=max_length, return_attention_mask=False, **options)
            lengths += [len(tokens) or 1 for tokens in encoded["input_ids"]]
            for name, rows in encoded.items():
                # A model needs a token to read, and GPT-2's tokenizer makes none of an empty text.
                blank = [tokenizer.pad_token_id or 0] if name == "input_ids" else [0]
                tokens = chain.from_iterable(row or blank for row in rows)
                pieces.setdefault(name, []).append(np.fromiter(tokens, dtype=np.int32))
        self._tokens = {name: np.concatenate(arrays) for name, arrays in pieces.items()}
        self._tokenizer = tokenizer  # its padding may be fitted later, when the model is built
        self.lengths, self._max_length = np.array(lengths), max_length
        self._starts = np.cumsum(self.lengths) - self.lengths

    @property
    def is_changed_by_padding(self) -> bool:  # type: ignore[override]
        padding = padding_of(self._tokenizer)
        if padding.counted_token is None or not padding.is_exact or not self._tokens:
            return not padding.is_exact
        counts = np.add.reduceat(self._tokens["input_ids"] == padding.counted_token, self._starts)
        return bool(np.ptp(counts))

    def fetch(self, positions: np.ndarray) -> Tensors:
        return self.padded(positions, padding_of(self._tokenizer))

    def check(self, model: str, default_model: str) -> list[str]:
        ids, counts = np.unique(self._tokens["input_ids"], return_counts=True)
        if n_unknown := counts[ids == self._tokenizer.unk_token_id].sum() * (
            self._tokenizer.unk_token != self._tokenizer.eos_token
        ):
            tokens, special = self._tokenizer.convert_ids_to_tokens(ids.tolist()), self._tokenizer.all_special_tokens
            n_known = counts[[token not in special and any(map(str.isalpha, token)) for token in tokens]].sum()
            if (share := n_unknown / (n_unknown + n_known)) > MOST_UNKNOWN[model == default_model]:
                raise InputError(
                    f"{share:.0%} of the training texts' words are unknown to {model!r}, so it cannot tell the texts "
                    f"apart. Choose a --model for their language, such as {MULTILINGUAL_MODEL}."
                )
        n_cut = int((self.lengths >= self._max_length).sum())
        return [f"{n_cut:,} training texts are cut at {self._max_length} tokens (see --max_length)."] * bool(n_cut)

    def padded(self, positions: np.ndarray, padding: Padding) -> Tensors:
        lengths = self.lengths[positions, None]
        width = int(lengths.max())
        steps = np.arange(width) - (width - lengths if padding.side == "left" else 0)
        real = (steps >= 0) & (steps < lengths)
        places = np.where(real, self._starts[positions, None] + steps, 0)
        fillers = {"input_ids": padding.token, "token_type_ids": self._tokenizer.pad_token_type_id}
        batch = {name: np.where(real, flat[places], fillers.get(name, 0)) for name, flat in self._tokens.items()}
        if padding.counted_token is not None:
            # Only in training, where a text that spells out `</s>` cannot have a batch to itself.
            counted = batch["input_ids"] == padding.counted_token
            surplus = counted & (counted[:, ::-1].cumsum(axis=1)[:, ::-1] > counted.sum(axis=1).min())
            batch["input_ids"][surplus] = padding.token
        batch["attention_mask"] = real
        return {name: torch.from_numpy(values.astype(np.int64)) for name, values in batch.items()}

    def content_keys(self) -> list[bytes]:
        return [
            content_key(b"".join(flat[start : start + length].tobytes() for flat in self._tokens.values()))
            for start, length in zip(self._starts, self.lengths, strict=True)
        ]

    def recipe(self) -> Any:
        # The keys are of tokens, which already reflect the tokenizer and the truncation.
        return [*self._tokens, *([] if padding_of(self._tokenizer).is_exact else ["unpadded"])]
