"""`--save_groups`: one table of every split, with a model-labelled column for each shortcut, ready for `train`."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hf_margctrl.auditing.data import SearchedData
from hf_margctrl.auditing.reading import read_evidence
from hf_margctrl.cues import Cue
from hf_margctrl.data.columns import column_key
from hf_margctrl.data.read.source import UNSPLIT
from hf_margctrl.files import atomic_path

PREFIX = "model_labelled_"
ROWS_AT_ONCE = 1024

FeaturesOf = Callable[[str], np.ndarray | None]


def save_groups(path: Path, data: SearchedData, cues: Sequence[Cue], features_of: FeaturesOf) -> dict[str, Any]:
    """Write the table, and return its entry for `results.json`."""
    columns = {f"{PREFIX}{rank}": cue for rank, cue in enumerate(cues, 1)}
    # Splits may differ in their columns, so the schema is that of all their first rows.
    firsts = [_rows(data, split, np.arange(1)).schema for split, size in data.sizes.items() if size]
    fields = chain(pa.unify_schemas(firsts), ((name, pa.string()) for name in columns))
    # As `datasets` records a ClassLabel, so that the classes keep their order.
    features = {"label": {"names": list(data.label_names), "_type": "ClassLabel"}}
    schema = pa.schema(list(fields), {"huggingface": json.dumps({"info": {"features": features}})})
    with atomic_path(path) as temporary, pq.ParquetWriter(temporary, schema) as writer:
        for part in _labelled_parts(data, columns, features_of):
            writer.write_table(pa.concat_tables([schema.empty_table(), part], promote_options="default"))
    return {
        "file": path.name,
        "columns": {name: cue.name for name, cue in columns.items()},
        "flags": [data.modality.flag, *data.inputs] if data.modality.flag and data.inputs else [],
    }


def _labelled_parts(data: SearchedData, columns: Mapping[str, Cue], features_of: FeaturesOf) -> Iterator[pa.Table]:
    kinds = {cue.kind for cue in columns.values()}
    for split, size in data.sizes.items():
        features = features_of(split) if "slice" in kinds else None
        for start in range(0, size, ROWS_AT_ONCE):
            rows = np.arange(start, min(start + ROWS_AT_ONCE, size))
            part, evidence = _rows(data, split, rows), read_evidence(data, split, rows, features, kinds)
            for name, cue in columns.items():
                part = part.append_column(name, pa.array(np.where(cue.holds(evidence), "yes", "no"), pa.string()))
            yield part


def _rows(data: SearchedData, split: str, rows: np.ndarray) -> pa.Table:
    others = [name for name in data.columns if column_key(name) != "split" and not name.startswith(PREFIX)]
    table = data.take(split, rows, ["row_id", "label", *data.inputs, *others]).replace_schema_metadata()
    if list(data.sizes) == [UNSPLIT]:
        return table
    return table.append_column("split", pa.repeat("test" if split == UNSPLIT else split, len(rows)))
