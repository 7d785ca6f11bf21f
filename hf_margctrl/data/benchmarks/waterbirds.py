"""Waterbirds (Sagawa et al., 2020): birds pasted on backgrounds that mostly match their kind."""

from hf_margctrl.data.benchmarks.shared import from_hub, layout_file, options, with_columns
from hf_margctrl.data.read.source import UNSPLIT, Source
from hf_margctrl.data.read.tables import read_table
from hf_margctrl.settings.data import DataSettings

HUB_ID = "grodino/waterbirds"


def load(settings: DataSettings) -> Source:
    options(settings)
    source = _from_folder(settings) if settings.data_dir else from_hub(HUB_ID, settings, ["image", "label", "place"])
    source.name, source.kind, source.input_columns = "waterbirds", "image", ["image"]
    source.label_column, source.group_columns = "label", ["place"]
    source.value_names |= {"label": ["landbird", "waterbird"], "place": ["land", "water"]}
    return source


def _from_folder(settings: DataSettings) -> Source:
    path = layout_file(settings, "metadata.csv")
    table = with_columns(read_table(path), ["img_filename", "y", "split", "place"], path)
    return Source(
        tables={UNSPLIT: table.rename_columns({"img_filename": "image", "y": "label"})},
        name=path.name,
        split_column="split",
        id_column="image",
        folders={UNSPLIT: path.parent},
    )
