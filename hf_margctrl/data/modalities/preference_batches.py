"""Preference pairs as batches of (pairs, 2, tokens), with the chosen answer first."""

import json
import uuid
from collections.abc import Iterator
from typing import Any

import datasets
import numpy as np
import pyarrow as pa

from hf_margctrl.data.batches import Inputs, Tensors
from hf_margctrl.data.columns import PROMPT, TURNS
from hf_margctrl.data.modalities.text_batches import TextInputs
from hf_margctrl.data.row_cache import content_key
from hf_margctrl.errors import InputError
from hf_margctrl.metrics.sides import CHOSEN, REJECTED


class PairInputs(Inputs):
    """Messages go through the chat template. Else an encoder reads two texts, and a decoder one, as TRL gives it."""

    lengths: np.ndarray

    def __init__(self, split: datasets.Dataset, tokenizer: Any, max_length: int) -> None:
        is_chat = TURNS in split.column_names and bool(getattr(tokenizer, "chat_template", None))
        pairs = split.select_columns(list({CHOSEN, REJECTED, PROMPT, TURNS} & set(split.column_names))).to_list()
        texts = pa.Table.from_pylist([text for pair in pairs for text in _texts_of(pair, tokenizer, is_chat)])
        answers = datasets.Dataset(texts, fingerprint=uuid.uuid4().hex)
        self._answers = TextInputs(answers, tokenizer, max_length, add_special_tokens=not is_chat)
        self.lengths, self._max_length = self._answers.lengths.reshape(-1, 2).max(axis=1), max_length

    def fetch(self, positions: np.ndarray) -> Tensors:
        batch = self._answers.fetch((2 * positions[:, None] + np.arange(2)).ravel())
        return {name: values.unflatten(0, (-1, 2)) for name, values in batch.items()}

    def check(self, model: str, default_model: str) -> list[str]:
        notes, n_alike = self._answers.check(model, default_model), sum(len(set(keys)) == 1 for keys in self._keys())
        if n_alike == len(self.lengths):
            raise InputError(
                f"Within {self._max_length} tokens, no pair's answers differ. Raise --max_length, or cut the prompts."
            )
        return notes + [f"{n_alike:,} training pairs then have equal sides, and teach nothing."] * bool(n_alike)

    def content_keys(self) -> list[bytes]:
        return [content_key(chosen + rejected) for chosen, rejected in self._keys()]

    def recipe(self) -> Any:
        return ["pairs", self._answers.recipe()]

    def _keys(self) -> Iterator[tuple[bytes, bytes]]:
        keys = self._answers.content_keys()
        return zip(keys[::2], keys[1::2], strict=True)


def _texts_of(pair: dict[str, str], tokenizer: Any, is_chat: bool) -> Iterator[dict[str, str]]:
    prompt, end = pair.get(PROMPT, ""), tokenizer.eos_token or ""
    for place, answer in enumerate((pair[CHOSEN], pair[REJECTED])):
        if is_chat:
            messages = [*json.loads(pair[TURNS])[place], {"role": "assistant", "content": answer}]
            yield {"text": tokenizer.apply_chat_template(messages, tokenize=False)}
        elif tokenizer.sep_token:
            yield {"text": prompt, "text_pair": answer} if PROMPT in pair else {"text": answer}
        else:
            yield {"text": prompt + "\n\n" * (TURNS in pair) + answer.removesuffix(end) + end}
