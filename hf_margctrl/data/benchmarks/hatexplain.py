"""HateXplain (Mathew et al., 2021): abusive or normal posts, grouped by whether an identity is targeted."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_margctrl.data.benchmarks.shared import layout_file, options, with_columns
from hf_margctrl.data.read.source import UNSPLIT, Source
from hf_margctrl.data.read.tables import read_table
from hf_margctrl.data.values import to_numpy
from hf_margctrl.errors import unknown
from hf_margctrl.settings.data import DataSettings

NO_TARGET = {
    "Race": "No_race",
    "Religion": "Nonreligious",
    "Gender": "No_gender",
    "Sexual Orientation": "No_orientation",
}
CATEGORIES = ["normal", "offensive", "hatespeech"]


def load(settings: DataSettings) -> Source:
    options(settings)
    path = layout_file(settings, "final_hateXplain.csv")
    table = with_columns(read_table(path), ["comment", "label", *NO_TARGET], path)
    if strangers := set(table["label"].unique().to_pylist()) - set(CATEGORIES):
        raise unknown(f"label in {path}:", strangers.pop(), CATEGORIES)
    targeted = np.any([to_numpy(pc.not_equal(table[name], none)) for name, none in NO_TARGET.items()], axis=0)
    table = table.rename_columns({"label": "category"})
    table = table.append_column("label", pc.not_equal(table["category"], "normal").cast(pa.int64()))
    table = table.append_column("identity", pa.array(targeted.astype(np.int64)))
    return Source(
        tables={UNSPLIT: table},
        name="hatexplain",
        kind="text",
        input_columns=["comment"],
        label_column="label",
        group_columns=["identity"],
        value_names={"label": ["normal", "abusive"], "identity": ["none", "targeted"]},
    )
