import io
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

from hf_margctrl.data import row_cache
from hf_margctrl.data.row_cache import cached_rows, content_key


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_MARGCTRL_CACHE", str(tmp_path))
    monkeypatch.setattr(row_cache, "SMALLEST_SHARD", 4)


def squares(numbers, recipe="square", fail_at=None, meeting=None):
    """The cached squares of `numbers`, and those that had to be computed."""
    computed = []

    def compute(rows):
        if meeting and not computed:
            meeting.wait()
        for row in rows:
            if numbers[row] == fail_at:
                raise OSError(28, "No space left on device")
            computed.append(numbers[row])
            yield np.array([[numbers[row] ** 2]], dtype=np.float32)

    rows = cached_rows("test", recipe, [content_key(bytes([number])) for number in numbers], compute)
    assert rows[np.arange(len(numbers))].ravel().tolist() == [number**2 for number in numbers]
    return sorted(computed)


def test_only_new_content_or_a_new_recipe_is_computed():
    assert squares([1, 2, 3, 2, 4, 5]) == [1, 2, 3, 4, 5]
    assert squares([5, 6, 1]) == [6]
    assert squares([5, 6, 1], recipe="other") == [1, 5, 6]


def test_a_full_disk_keeps_whole_shards_and_no_partial_one(tmp_path):
    with pytest.raises(OSError, match="No space"):
        squares(list(range(10)), fail_at=6)
    assert len(list(tmp_path.rglob("*.npy"))) == 1
    assert squares(list(range(10))) == [4, 5, 6, 7, 8, 9]


@pytest.mark.parametrize("damage", [lambda data: data[:-3], lambda data: data[:-1] + b"\x01", lambda data: b""])
@pytest.mark.parametrize("pattern", ["*.npy", "*.keys"])
def test_a_damaged_file_is_rebuilt(tmp_path, damage, pattern):
    squares([1, 2, 3])
    (path,) = tmp_path.rglob(pattern)
    path.write_bytes(damage(path.read_bytes()))
    assert squares([1, 2, 3]) == [1, 2, 3]
    assert squares([1, 2, 3]) == []


def test_two_runs_at_once_share_the_work():
    both_are_computing = threading.Barrier(2, timeout=60)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(partial(squares, meeting=both_are_computing), [list(range(40))] * 2)
    assert first and second and sorted(first + second) == list(range(40))


def test_an_array_too_large_for_memory_is_mapped_and_a_full_disk_is_then_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(row_cache, "SHARE_OF_FREE_MEMORY", 0)
    room = row_cache.room_for((300_000, 2), np.dtype("float32"))
    room[-1] = 3
    assert isinstance(room, np.memmap) and room.sum() == 6 and not list(tmp_path.iterdir())

    class FullDisk(io.RawIOBase):
        def write(self, content):
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **options: FullDisk())
    with pytest.raises(OSError, match="No space"):
        row_cache.room_for((4, 2), np.dtype("float32"))
