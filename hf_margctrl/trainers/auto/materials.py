"""What `AutoTrainer` knows of its rows besides their tensors.

The commands supply it, and a script's data implies it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, permutations
from typing import Any

import datasets
import numpy as np
import pyarrow as pa

from hf_margctrl.data.batches import Rows, in_batches
from hf_margctrl.data.modalities import MODALITIES
from hf_margctrl.data.rows import rows_from
from hf_margctrl.models.classifiers.base import Inputs
from hf_margctrl.shortcuts.advisers import Advisers
from hf_margctrl.shortcuts.cues.base import Cue
from hf_margctrl.shortcuts.rules import FEWEST_ROWS
from hf_margctrl.shortcuts.sample import Sample
from hf_margctrl.trainers.base import GroupTrainer

COUNTER_EXAMPLES = "counter-examples"


@dataclass(frozen=True, kw_only=True)
class Materials:
    samples: Mapping[str, Sample]  # train, validation and any counter-examples
    # Any inputs as the model takes them, read without these cues. None where that cannot be done.
    rows_of: Callable[[list[Inputs], Sequence[Cue]], Rows] | None = None
    can_remove: Callable[[Cue], bool] = lambda cue: False
    cached_features: Callable[[Rows], np.ndarray] | None = None  # the initial model's
    is_rounded: bool = False  # those features, to bf16
    most_tokens: int | None = None  # of a text
    named: Sequence[Cue] | None = None
    spared: Sequence[Cue] = ()
    repairs: bool = False  # the initial model is a trained classifier, and the one to beat
    starts_fitted: bool = False  # the initial head is a plain fit, so a cured model starts from a cured one
    is_labelled: bool = True


def materials_of(trainer: GroupTrainer) -> Materials:
    """A script's rows are already tokenised, so a cue cannot be removed from them, only randomised."""
    advisers, processor = Advisers(), trainer.processing_class
    datasets = {"train": trainer.train_dataset, "validation": next(iter(trainer.grouped_data.evaluated.values()))}
    samples = {name: sample_in(trainer, dataset, advisers) for name, dataset in datasets.items()}
    if len({tuple(sample.input_columns) for sample in samples.values()}) > 1 or not samples["train"].input_columns:
        return Materials(samples={name: replace(sample, input_columns=()) for name, sample in samples.items()})
    modality = samples["train"].modality
    length = _longest(trainer.train_dataset, processor) if modality.name == "text" else None
    return Materials(
        samples=samples, rows_of=lambda inputs, _: rows_from(modality, inputs, processor, length), most_tokens=length
    )


def sample_in(trainer: GroupTrainer, dataset: Any, advisers: Advisers) -> Sample:
    """With its raw texts or images where it still has them, and else the texts that its tokens spell."""
    rows, processor = trainer.rows_of(dataset, need_labels=True), trainer.processing_class
    modality, table, names = MODALITIES["vector"], pa.table({}), list[str]()
    raw = dataset.with_format("arrow") if isinstance(dataset, datasets.Dataset) else None
    if hasattr(processor, "batch_decode") and not isinstance(dataset, Rows):
        modality, (table, names) = MODALITIES["text"], _texts(raw, rows, processor)
    elif raw and hasattr(processor, "image_mean"):
        names = [name for name, feature in dataset.features.items() if isinstance(feature, datasets.Image)][:1]
        modality, table = MODALITIES["image" if names else "vector"], raw.select_columns(names)[:] if names else table
    keys = modality.columns[: len(names)]
    table = pa.table({"row_id": np.arange(len(rows)).astype(str), **dict(zip(keys, table.columns, strict=True))})
    return Sample(
        size=len(rows),
        read=lambda chosen, wanted: table.select([name for name in wanted if name in table.column_names]).take(chosen),
        modality=modality,
        input_columns=keys,
        input_names=names,
        labels=rows.known_labels,
        label_names=trainer.class_names or list(map(str, range(max(rows.known_labels.max() + 1, 2)))),
        units=rows.units,
        advisers=advisers,
    )


def _texts(raw: Any, rows: Rows, tokenizer: Any) -> tuple[pa.Table, list[str]]:
    if "input_ids" not in (first := rows.batch([0])):
        return pa.table({}), []
    tokens = first["input_ids"][0].tolist()
    columns = (
        [name for name, feature in raw.features.items() if getattr(feature, "dtype", "").endswith("string")]
        if raw
        else []
    )
    for names in (*permutations(columns, 1), *permutations(columns, 2)):
        texts = (cells[0].as_py() or "" for cells in raw.select_columns(list(names))[:1].columns)
        if _content(tokenizer(*texts, truncation=True, max_length=len(tokens))["input_ids"], tokenizer) == _content(
            tokens, tokenizer
        ):
            return pa.table(
                [cells.fill_null("") for cells in raw.select_columns(list(names))[:].columns], list(names)
            ), list(names)
    fetched = (rows.batch(batch)["input_ids"].tolist() for batch in in_batches(np.arange(len(rows)), 1))
    parts = [tokenizer.batch_decode(_content(ids, tokenizer)) for (ids,) in fetched]
    names = ("text", "text_pair")[: min(max(map(len, parts)), 2)]
    return pa.table({name: [[*texts, "", ""][place] for texts in parts] for place, name in enumerate(names)}), list(
        names
    )


def _content(tokens: list[int], tokenizer: Any) -> list[list[int]]:
    """The runs between special tokens, of which a pair has two."""
    special = set(tokenizer.all_special_ids) - ({tokenizer.unk_token_id} - {tokenizer.eos_token_id})
    return [list(run) for is_special, run in groupby(tokens, special.__contains__) if not is_special]


def _longest(dataset: Any, tokenizer: Any) -> int | None:
    """Where the script cut its texts."""
    probed = (
        (dataset[index] for index in range(0, len(dataset), len(dataset) // 500 + 1))
        if hasattr(dataset, "__getitem__")
        else ()
    )
    lengths = [len(row["input_ids"]) for row in probed if "input_ids" in row]
    return max(lengths) if lengths.count(max(lengths, default=0)) >= FEWEST_ROWS else None
