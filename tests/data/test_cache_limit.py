import os
import sys
import time

import numpy as np
import pytest

from hf_margctrl import InputError
from hf_margctrl.data import progress, row_cache
from hf_margctrl.data.row_cache import cached_rows, content_key

ROW_BYTES = 100_000


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_MARGCTRL_CACHE", str(tmp_path))
    monkeypatch.setenv("HF_MARGCTRL_CACHE_GB", str(3.5 * ROW_BYTES / 1e9))
    return tmp_path


def use(cache, *numbers):
    """These rows, an hour after the last use, and whether they had to be computed."""
    for file in cache.rglob("*"):
        os.utime(file, (file.stat().st_mtime - 3600,) * 2)
    computed = []

    def compute(rows):
        computed.extend(rows)
        return (np.full((1, ROW_BYTES), numbers[row], np.uint8) for row in rows)

    return cached_rows("features", "recipe", [content_key(b"%d" % n) for n in numbers], compute), bool(computed)


def test_what_was_used_longest_ago_goes_first(cache):
    assert [use(cache, number)[1] for number in (1, 2, 3, 1, 4)] == [True, True, True, False, True]
    assert len(list(cache.rglob("*.npy"))) == 3
    assert [use(cache, number)[1] for number in (1, 3, 4, 2)] == [False, False, False, True]


def test_rows_in_use_stay_even_past_the_limit_and_go_afterwards(cache):
    held = use(cache, 1, 2, 3, 4, 5)[0]
    assert use(cache, 6)[1] and not use(cache, 1)[1]
    assert held[np.arange(5)][:, 0].tolist() == [1, 2, 3, 4, 5]
    del held
    assert use(cache, 7)[1] and use(cache, 1)[1]


def test_a_killed_process_holds_nothing_back_and_other_files_are_never_removed(cache):
    (cache / "uses").mkdir()
    (cache / "uses/killed.start").touch()
    (own := cache / "my/own").mkdir(parents=True)
    np.save(own / "vectors.npy", np.zeros(ROW_BYTES))
    for number in range(6):
        use(cache, number)
    assert len(list(cache.glob("features/*/*.npy"))) == 3 and (own / "vectors.npy").exists()


@pytest.mark.parametrize("value", ["20GB", "-1", "nan"])
def test_a_limit_that_is_no_number_is_refused(cache, monkeypatch, value):
    monkeypatch.setenv("HF_MARGCTRL_CACHE_GB", value)
    with pytest.raises(InputError, match="number of gigabytes"):
        use(cache, 1)


def test_rows_are_gathered_from_more_shards_than_may_be_open(cache, monkeypatch):
    monkeypatch.setattr(row_cache, "MOST_MAPPED", 2)
    monkeypatch.delenv("HF_MARGCTRL_CACHE_GB")
    for number in range(5):
        use(cache, number)
    assert use(cache, 4, 0, 3, 1, 2, 0)[0][np.arange(6)][:, 0].tolist() == [4, 0, 3, 1, 2, 0]


def test_long_work_shows_its_time_left_and_quick_work_nothing(cache, monkeypatch, capsys):
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)  # a notebook has another pace
    use(cache, 1)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LOGGED", 0.01)
    cached_rows(
        "features", "slow", [b"a" * 16, b"b" * 16], lambda rows: (time.sleep(0.03) or np.ones((1, 1)) for _ in rows)
    )
    assert "1/2 [00:00<00:00" in capsys.readouterr().err
