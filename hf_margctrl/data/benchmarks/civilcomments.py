"""CivilComments-WILDS (Koh et al., 2021): toxic comments, grouped by the identities that they mention."""

import numpy as np
import pyarrow as pa

from hf_margctrl.data.benchmarks.shared import from_hub, layout_file, options, with_columns
from hf_margctrl.data.read.source import UNSPLIT, Source
from hf_margctrl.data.read.stacking import with_column
from hf_margctrl.data.read.tables import read_table
from hf_margctrl.data.values import MISSING, numbers
from hf_margctrl.settings.data import DataSettings

HUB_ID = "pietrolesci/civilcomments-wilds"
IDENTITIES = ["male", "female", "LGBTQ", "christian", "muslim", "other_religions", "black", "white"]
COLUMNS = ["comment_text", "toxicity", *IDENTITIES]
THRESHOLD = 0.5  # of the share of raters who agreed


def load(settings: DataSettings) -> Source:
    options(settings)
    if settings.data_dir:
        path = layout_file(settings, "all_data_with_identities.csv")
        source = Source(tables={UNSPLIT: with_columns(read_table(path), [*COLUMNS, "split"], path)}, name=path.name)
    else:
        source = from_hub(HUB_ID, settings, COLUMNS)
    source.tables = {split: _thresholded(table) for split, table in source.tables.items()}
    source.name, source.kind, source.input_columns = "civilcomments", "text", ["comment_text"]
    source.label_column, source.group_columns, source.group_mode = "label", list(IDENTITIES), "overlap"
    source.id_column, source.value_names = "id", {"label": ["non-toxic", "toxic"]}
    return source


def _thresholded(table: pa.Table) -> pa.Table:
    toxicity = numbers(table["toxicity"], "toxicity")
    table = with_column(table, "label", pa.array(np.where(np.isnan(toxicity), MISSING, toxicity >= THRESHOLD)))
    for name in IDENTITIES:
        table = with_column(table, name, pa.array((numbers(table[name], name) >= THRESHOLD).astype(np.int8)))
    return table
