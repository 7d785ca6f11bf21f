"""HateXplain (Mathew et al., 2021): abusive or normal posts, grouped by whether an identity is targeted."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_margctrl.data.benchmarks.shared import Request, read_columns
from hf_margctrl.data.source import UNSPLIT, Source
from hf_margctrl.data.values import to_numpy
from hf_margctrl.errors import unknown

NO_TARGET = {
    "Race": "No_race",
    "Religion": "Nonreligious",
    "Gender": "No_gender",
    "Sexual Orientation": "No_orientation",
}
CATEGORIES = ["normal", "offensive", "hatespeech"]


def load(request: Request) -> Source:
    path = request.file("final_hateXplain.csv")
    table = read_columns(path, ["comment", "label", *NO_TARGET])
    if strangers := set(table["label"].unique().to_pylist()) - set(CATEGORIES):
        raise unknown(f"label in {path}:", strangers.pop(), CATEGORIES)
    targeted = np.any([to_numpy(pc.not_equal(table[name], none)) for name, none in NO_TARGET.items()], axis=0)
    table = table.rename_columns({"label": "category"})
    table = table.append_column("label", pc.not_equal(table["category"], "normal").cast(pa.int64()))
    table = table.append_column("identity", pa.array(targeted.astype(np.int64)))
    return Source(
        tables={UNSPLIT: table},
        input_columns=["comment"],
        group_columns=["identity"],
        value_names={"label": ["normal", "abusive"], "identity": ["none", "targeted"]},
    )
