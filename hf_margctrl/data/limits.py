"""Sizes past which input is refused. Each is far above real use, and is listed in docs/data.md."""

MOST_PIXELS = 120_000_000
MOST_CELL_BYTES = 4_000_000
MOST_LINE_BYTES = 16_000_000  # of CSV and TSV
MOST_COLUMNS = 20_000
MOST_EXPANSION = 200  # how many times larger a compressed table may get ...
FREELY_UNPACKED_BYTES = 200_000_000  # ... once it is past this size
MOST_CLASSES = 25_000
MOST_LABELS = 2_000  # where a row has several
MOST_GROUP_VALUES = 1_000  # in one column
MOST_GROUPS = 100_000  # classes x combinations of attribute values
