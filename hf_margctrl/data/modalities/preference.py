"""Two answers to one prompt, of which `chosen` is the better, in the forms that TRL reads."""

import ast
import json
import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_margctrl.data.columns import ORDER, PROMPT, TURNS, match_column
from hf_margctrl.data.modalities.base import Columns, Example, Folders
from hf_margctrl.data.modalities.text import Texts
from hf_margctrl.data.values import Column, as_text, is_blank, is_text, to_numpy
from hf_margctrl.errors import InputError
from hf_margctrl.metrics.sides import CHOSEN, REJECTED

PROMPT_COLUMNS = (PROMPT, "question", "instruction", "query", "input")
RATINGS = (("score_chosen", "score_rejected"), ("chosen_score", "rejected_score"), ("chosen_rating", "rejected_rating"))
MESSAGES = re.compile(r"""\[\s*'?\{\s*["'](role|content|from)["']""")
LONGEST_SHOWN = 600

Messages = list[dict[str, str]]


class Preferences(Texts):
    name = "preference"
    columns = (CHOSEN, REJECTED, PROMPT, TURNS, ORDER)
    flag = "--preference_columns"
    biased_models = ()
    caches_activations = False

    def find(self, sample: Columns) -> list[str]:
        texts = [name for name, column in sample.items() if is_text(column) or _holds_messages(column)]
        if not all(answers := [match_column(texts, side) for side in (CHOSEN, REJECTED)]):
            return []
        prompt = next(filter(None, (match_column(texts, name) for name in PROMPT_COLUMNS)), None)
        return list(filter(None, [prompt, *answers]))

    def find_likely(self, sample: Columns) -> list[str]:
        return []

    def read(self, table: pa.Table, names: list[str], folders: Folders) -> tuple[Columns, np.ndarray]:
        if len(names) not in (2, 3):
            raise InputError(f"{self.flag} takes any column of prompts, then the chosen and the rejected answers.")
        if any(_holds_messages(table[name]) for name in names):
            inputs = _of_messages(table, names)
        else:
            texts = (as_text(table[name], name).fill_null("") for name in names)
            inputs = dict(zip((PROMPT, CHOSEN, REJECTED)[-len(names) :], texts, strict=True))
        inputs = {name: inputs[name] for name in self.columns if name in inputs}
        return inputs, is_blank(inputs[CHOSEN]) & is_blank(inputs[REJECTED])

    def unusable(self, table: pa.Table, inputs: Columns) -> dict[str, np.ndarray]:
        is_tie = to_numpy(pc.equal(inputs[CHOSEN], inputs[REJECTED]))
        for names in RATINGS:
            if all(columns := [match_column(table.column_names, name) for name in names]):
                first, second = (as_text(table[name], str(name)) for name in columns)
                is_tie = is_tie | (to_numpy(pc.equal(first, second).fill_null(False)) & ~is_blank(first))
        return {"an empty answer": is_blank(inputs[CHOSEN]) | is_blank(inputs[REJECTED]), "a tie": is_tie}

    def example(self, row: Mapping[str, Any]) -> Example:
        shown = {name: row[name] for name in (ORDER, PROMPT, CHOSEN, REJECTED) if row.get(name)}
        return Example(text="\n".join(f"{name}: {_shortened(text)}" for name, text in shown.items()))

    def batches(self, split: Any, processor: Any, max_length: int | None) -> Any:
        from hf_margctrl.data.modalities.preference_batches import PairInputs

        return PairInputs(split, processor, min(filter(None, (max_length, processor.model_max_length))))

    def is_read_by(self, config: Any) -> bool:
        return False  # a reward model is a model of text

    def is_read_as_stock(self, splits: Mapping[str, Any], processor: Any) -> bool:
        return False


def _shortened(text: str) -> str:
    """Edits are made at either end."""
    half = LONGEST_SHOWN // 2
    return text if len(text) <= LONGEST_SHOWN else f"{text[:half]} … {text[-half:]}"


def _holds_messages(column: Column) -> bool:
    first = next(filter(None, column[:100].to_pylist()), "")
    return bool(MESSAGES.match(str(first)))


def _parsed(cell: Any, role: str) -> Messages:
    """A CSV file has a list of messages as JSON or as Python wrote it, and the reader of JSON has each as a text."""
    if not (cell and MESSAGES.match(str(cell))):
        cell = [{"role": role, "content": cell}] if cell else []
    if isinstance(cell, str):
        cell = ast.literal_eval(cell) if cell.lstrip("[{ ").startswith("'") else json.loads(cell)
    messages = (json.loads(message) if isinstance(message, str) else message for message in cell)
    return [{"role": message["role"], "content": "".join(message["content"] or "")} for message in messages]


def _of_messages(table: pa.Table, names: Sequence[str]) -> Columns:
    def messages(name: str, role: str) -> list[Messages]:
        read: list[Messages] = []
        try:
            read += (_parsed(cell, role) for cell in table[name].to_pylist())
        except (ValueError, SyntaxError, TypeError, KeyError) as error:
            raise InputError(
                f"Cannot read the messages of {name!r} in data row {len(read) + 1}. Each needs a role, and a text as "
                "its content. Save the data as JSON Lines or Parquet."
            ) from error
        return read

    prompts = messages(names[0], "user") if names[2:] else [[]] * len(table)
    rows = map(_split_up, prompts, *(messages(name, "assistant") for name in names[-2:]))
    return dict(zip((CHOSEN, REJECTED, PROMPT, TURNS), map(pa.array, zip(*rows, strict=True)), strict=True))


def _split_up(prompt: Messages, *sides: Messages) -> tuple[str, ...]:
    """Each side's last message, what they share before it as text, and all that leads up to each."""
    # Many datasets have the prompt both in its own column and at the start of each answer's messages.
    talks = [side if side and side[0]["role"] != "assistant" else prompt + side for side in sides]
    answers = [talk[-1]["content"] if talk and talk[-1]["role"] == "assistant" else "" for talk in talks]
    turns = [talk[:-1] for talk in talks]
    shared = [first for first, _ in takewhile(lambda both: both[0] == both[1], zip(*turns, strict=False))]
    text = "\n\n".join(f"{message['role']}: " * bool(shared[1:]) + message["content"] for message in shared)
    return *answers, text, json.dumps(turns)
