"""From a table's label columns, in any of their forms, to classes or a matrix of labels."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pyarrow as pa

from hf_margctrl.data.columns import listed, listing
from hf_margctrl.data.prepare.several_labels import LabelMatrix, read_label_matrix, refuse_several
from hf_margctrl.data.roles.labels import in_order, named_indices, read_labels, without_stated_markers
from hf_margctrl.data.roles.one_label import one_hot_classes, unwrapped
from hf_margctrl.data.source import Source
from hf_margctrl.data.values import Categories, emptied, holds_lists
from hf_margctrl.errors import InputError
from hf_margctrl.metrics.cells import MISSING_CELL
from hf_margctrl.settings.data import DataSettings


def labels_of(
    table: pa.Table,
    columns: list[str],
    options: DataSettings,
    source: Source,
    is_rejected: np.ndarray,
    predicted: Collection[str] | None = None,
) -> Categories | LabelMatrix:
    """Rejected rows have no label, and add no class. `predicted` are the classes of stored predictions."""
    name, wanted, unlabelled = columns[0], options.label_names, listed(options.unlabelled)
    if options.multi_label or (len(columns) > 1 and options.multi_label is None):
        matrix = read_label_matrix(table, columns, wanted, source.list_names, unlabelled)
        matrix.cells[is_rejected] = MISSING_CELL
        if len(columns) > 1 and ((matrix.cells == 1).sum(axis=1) == 1)[~is_rejected].all():
            matrix.notes.append("Every row has exactly one label. With --multi_label false they are read as classes.")
        return matrix
    declared = source.value_names.get(name) or source.list_names.get(name)
    if len(columns) > 1:
        if (classes := one_hot_classes({header: table[header] for header in columns})) is None:
            raise InputError(
                f"The columns {listing(columns)} do not give one class a row, as 1 among 0s. Leave out --multi_label "
                "false."
            )
        column, declared = emptied(pa.array(classes), is_rejected), columns
    else:
        column = emptied(table[name], is_rejected)
    is_folder = bool(source.input_columns)  # whose name is one class, whatever it holds
    if not is_folder and not any(asked.startswith(("[", "{", "(")) for asked in wanted or ()):
        column = unwrapped(column, reads_one_hot=not declared)
    if holds_lists(column) or (options.multi_label is None and not (is_folder or declared)):
        refuse_several(column, name, wanted)
    if not declared:
        return read_labels(column, name, wanted, unlabelled, predicted)
    labels = without_stated_markers(named_indices(column, name, declared), unlabelled)
    if wanted and len(columns) == len(wanted) > 1 and not set(columns) & set(wanted):
        return replace(labels, names=list(wanted))
    return in_order(labels, name, wanted) if wanted else labels
