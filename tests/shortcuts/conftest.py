import pytest

from tests import tiny


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    return tiny.save_sentence_encoder(tmp_path_factory.mktemp("encoder"))
