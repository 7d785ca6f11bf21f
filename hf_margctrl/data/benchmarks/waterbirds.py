"""Waterbirds (Sagawa et al., 2020): birds pasted on backgrounds that mostly match their kind."""

from hf_margctrl.data.benchmarks.shared import Request, read_columns
from hf_margctrl.data.source import UNSPLIT, Source

HUB_ID = "grodino/waterbirds"


def load(request: Request) -> Source:
    source = _from_folder(request) if request.data_dir else request.from_hub(HUB_ID, ["image", "label", "place"])
    source.group_columns = ["place"]
    source.value_names |= {"label": ["landbird", "waterbird"], "place": ["land", "water"]}
    return source


def _from_folder(request: Request) -> Source:
    path = request.file("metadata.csv")
    table = read_columns(path, ["img_filename", "y", "split", "place"])
    table = table.rename_columns({"img_filename": "image", "y": "label"})
    return Source(tables={UNSPLIT: table}, split_column="split", id_column="image", folders={UNSPLIT: path.parent})
