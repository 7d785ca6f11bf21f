"""CivilComments-WILDS (Koh et al., 2021): toxic comments, grouped by the identities that they mention."""

import numpy as np
import pyarrow as pa

from hf_margctrl.data.benchmarks.shared import Request, read_columns
from hf_margctrl.data.source import UNSPLIT, Source
from hf_margctrl.data.stacking import with_column
from hf_margctrl.data.values import MISSING, numbers

HUB_ID = "pietrolesci/civilcomments-wilds"
IDENTITIES = ["male", "female", "LGBTQ", "christian", "muslim", "other_religions", "black", "white"]
COLUMNS = ["comment_text", "toxicity", *IDENTITIES]
THRESHOLD = 0.5  # of the share of raters who agreed


def load(request: Request) -> Source:
    if request.data_dir:
        path = request.file("all_data_with_identities.csv")
        source = Source(tables={UNSPLIT: read_columns(path, [*COLUMNS, "split"])})
    else:
        source = request.from_hub(HUB_ID, COLUMNS)
    source.tables = {split: _thresholded(table) for split, table in source.tables.items()}
    source.input_columns = ["comment_text"]
    source.group_columns, source.group_mode = list(IDENTITIES), "overlap"
    source.id_column, source.value_names = "id", {"label": ["non-toxic", "toxic"]}
    return source


def _thresholded(table: pa.Table) -> pa.Table:
    toxicity = numbers(table["toxicity"], "toxicity")
    table = with_column(table, "label", pa.array(np.where(np.isnan(toxicity), MISSING, toxicity >= THRESHOLD)))
    for name in IDENTITIES:
        table = with_column(table, name, pa.array((numbers(table[name], name) >= THRESHOLD).astype(np.int8)))
    return table
