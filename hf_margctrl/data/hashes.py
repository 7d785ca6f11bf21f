"""A 64-bit hash of each row's input. Runs store them, so a change here makes a model's own rows look new."""

from collections.abc import Iterable
from functools import reduce
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from hf_margctrl.data.values import Column, folded, numbers, to_numpy
from hf_margctrl.errors import InputError

MIXER = np.uint64(0x9E3779B97F4A7C15)


def hashes_of_texts(column: Column) -> np.ndarray:
    """Case and spacing aside."""
    distinct = pc.unique(column)
    keys = (" ".join(folded(text or "").split()).encode() for text in distinct.to_pylist())
    return np.fromiter(map(xxhash.xxh3_64_intdigest, keys), np.uint64)[to_numpy(pc.index_in(column, distinct))]


def hashes_of_cells(column: Column, name: str) -> np.ndarray:
    """A number is the same whether its file has types or not."""
    try:
        return (
            np.nan_to_num(numbers(column, name) + 0.0, nan=np.inf).astype(np.float32).view(np.uint32).astype(np.uint64)
        )
    except InputError:
        return hashes_of_texts(
            column.cast(pa.string()) if not pa.types.is_nested(column.type) else pa.array(map(str, column))
        )


def hashes_of_vectors(column: Column) -> np.ndarray:
    """The vectors themselves may be larger than memory."""
    hashes: list[int] = []
    for (part,) in (batch.columns for batch in pa.table([column], ["vectors"]).to_batches()):
        values, ends = part.values.to_numpy(), part.offsets.to_pylist()
        hashes += (xxhash.xxh3_64_intdigest(values[start:end]) for start, end in pairwise(ends))
    return np.array(hashes, dtype=np.uint64)


def combined(parts: Iterable[np.ndarray]) -> np.ndarray:
    return reduce(lambda joined, part: (joined ^ (joined >> np.uint64(31))) * MIXER + part, parts)
