"""MultiNLI (Williams et al., 2018) as Sagawa et al. use it: a negation word mostly means contradiction."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_margctrl.data.benchmarks.shared import Request, read_columns
from hf_margctrl.data.source import UNSPLIT, Source
from hf_margctrl.data.stacking import stack
from hf_margctrl.data.values import Column, numbers, to_numpy
from hf_margctrl.errors import InputError

HUB_ID = "nyu-mll/multi_nli"
LABELS = ["entailment", "neutral", "contradiction"]
FILES = {"train": "train", "validation": "dev_matched", "test": "dev_mismatched"}
HUB_SPLITS = {"validation_matched": "validation", "validation_mismatched": "test"}
NEGATION = "(^| )(no|never|nobody|nothing)( |$)"


def load(request: Request) -> Source:
    if request.data_dir:
        source = _from_folder(request)
    else:
        source = request.from_hub(HUB_ID, ["premise", "hypothesis", "label"])
        source.tables = {HUB_SPLITS.get(split, split): table for split, table in source.tables.items()}
    if UNSPLIT not in source.tables:
        source.notes.append(
            "Validation is MultiNLI's matched and test its mismatched development set. Published worst-group figures "
            "use another split: for that, put Group DRO's metadata_random.csv in --data_dir."
        )
    for split, table in source.tables.items():
        source.tables[split] = table.append_column("negation", _has_negation(table["hypothesis"]))
    source.input_columns = ["premise", "hypothesis"]
    source.group_columns = ["negation"]
    source.value_names |= {"label": LABELS, "negation": ["no", "yes"]}
    return source


def _has_negation(sentences: Column) -> Column:
    """Group DRO's rule: drop ASCII punctuation, lower the case, and split at spaces."""
    words = pc.utf8_lower(pc.replace_substring_regex(sentences.fill_null(""), "[[:punct:]]", ""))
    return pc.match_substring_regex(words, NEGATION).cast(pa.int8())


def _from_folder(request: Request) -> Source:
    tables = {split: _read(request.file(f"multinli_1.0_{name}.jsonl")) for split, name in FILES.items()}
    try:
        metadata_file = request.file("metadata_random.csv")
    except InputError:
        return Source(tables=tables)
    table = _with_published_split(stack(tables.values()), metadata_file)
    return Source(tables={UNSPLIT: table}, split_column="split")


def _read(path: Path) -> pa.Table:
    table = read_columns(path, ["sentence1", "sentence2", "gold_label"])
    labels = pc.index_in(table["gold_label"], pa.array(LABELS))  # "-", where the annotators disagreed, is null
    others = {name: table[name] for name in ("genre", "pairID") if name in table.column_names}
    return pa.table({"premise": table["sentence1"], "hypothesis": table["sentence2"], "label": labels, **others})


def _with_published_split(table: pa.Table, path: Path) -> pa.Table:
    """The file has a line for each labelled row of the three files in order, with the classes in alphabetical order."""
    metadata = read_columns(path, ["gold_label", "split"])
    table = table.filter(table["label"].is_valid())
    alphabetical = np.array([sorted(LABELS).index(name) for name in LABELS])[to_numpy(table["label"])]
    if not np.array_equal(alphabetical, numbers(metadata["gold_label"], "gold_label")):
        raise InputError(
            f"The {len(metadata):,} labels in {path} are not those of the {len(table):,} labelled rows of MultiNLI. "
            "Use the unchanged multinli_1.0 files, or remove it."
        )
    return table.append_column("split", metadata["split"])
