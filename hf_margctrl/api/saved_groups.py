"""`--save_groups`: one table of every split, with a model-labelled column for each shortcut, ready for `train`."""

import json
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hf_margctrl.api.grouping import group_values
from hf_margctrl.data.columns import column_key
from hf_margctrl.data.source import UNSPLIT
from hf_margctrl.files import atomic_path
from hf_margctrl.shortcuts.cues.base import Cue
from hf_margctrl.shortcuts.sample import Sample

PREFIX = "model_labelled_"
ROWS_AT_ONCE = 1024


def save_groups(path: Path, samples: Mapping[str, Sample], cues: Sequence[Cue]) -> dict[str, Any] | None:
    """Write the table, and return its entry for `results.json`.

    A cue with no values, such as a background, has none.
    """
    by_rank = {f"{PREFIX}{rank}": cue for rank, cue in enumerate(cues, 1)}
    values = {
        name: {split: group_values(cue, sample) for split, sample in samples.items()} for name, cue in by_rank.items()
    }
    values = {name: found for name, found in values.items() if all(column is not None for column in found.values())}
    if not values:
        return None
    first = next(iter(samples.values()))
    # Splits may differ in their columns, so the schema is that of all their first rows.
    firsts = [_rows(samples, split, np.arange(1)).schema for split, sample in samples.items() if sample.size]
    fields = chain(pa.unify_schemas(firsts), ((name, pa.string()) for name in values))
    # As `datasets` records a ClassLabel, so that the classes keep their order.
    features = {"label": {"names": list(first.label_names), "_type": "ClassLabel"}}
    schema = pa.schema(list(fields), {"huggingface": json.dumps({"info": {"features": features}})})
    with atomic_path(path) as temporary, pq.ParquetWriter(temporary, schema) as writer:
        for split, sample in samples.items():
            for start in range(0, sample.size, ROWS_AT_ONCE):
                part = _rows(samples, split, rows := sample.every_row[start : start + ROWS_AT_ONCE])
                for name, found in values.items():
                    part = part.append_column(name, pa.array(cast(np.ndarray, found[split])[rows], pa.string()))
                writer.write_table(pa.concat_tables([schema.empty_table(), part], promote_options="default"))
    flags = [first.modality.flag, *first.input_columns] if first.modality.flag else []
    return {"file": path.name, "columns": {name: by_rank[name].name for name in values}, "flags": flags}


def _rows(samples: Mapping[str, Sample], split: str, rows: np.ndarray) -> pa.Table:
    sample = samples[split]
    others = [name for name in sample.columns if column_key(name) != "split" and not name.startswith(PREFIX)]
    table = sample.read(rows, ["row_id", "label", *sample.input_columns, *others]).replace_schema_metadata()
    if list(samples) == [UNSPLIT]:
        return table
    return table.append_column("split", pa.repeat("test" if split == UNSPLIT else split, len(rows)))
