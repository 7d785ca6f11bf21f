import pytest

import hf_margctrl as mc
from tests.api import signed


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def frame():
    return signed.reviews()


@pytest.fixture(scope="session")
def fresh():
    """Other rows, in which the phrase says nothing."""
    return signed.reviews(1000, agreement=0.5, seed=1)


@pytest.fixture(scope="session")
def leaning(frame):
    """A classifier that leans on the phrase."""
    return mc.train(frame, model="bag-of-words", max_steps=30, select="last", discover=False)


@pytest.fixture(scope="session")
def found(leaning, frame):
    return mc.audit(leaning, frame)


@pytest.fixture(scope="session")
def fixed(leaning, frame, found):
    return mc.repair(leaning, frame, shortcuts=found.shortcuts[:1], budget=1, max_steps=40)
