"""Rows of the user's data reach the Hub only on request."""

import json

import pytest

from hf_margctrl.cli import main
from hf_margctrl.report.hub.card_examples import choose_examples
from hf_margctrl.report.hub.cards import write_card
from hf_margctrl.report.page import REPORT_FILE, write_report
from hf_margctrl.results.stored import write_results
from tests.hub.finished_run import run_results
from tests.hub_stand_in import USER
from tests.report.samples import birds, picture_example, shortcuts, text_example


@pytest.fixture
def pushed(hub, logged_in, tmp_path):
    def files_on_hub(example_of, on_request):
        folder, predictions = tmp_path / "birds", {"test": birds()}
        results = run_results(files=[REPORT_FILE], splits={"test": birds().summary()}, shortcuts=shortcuts())
        write_report(folder, results, predictions, example_of)
        examples = choose_examples(results, predictions, example_of) if on_request else None
        write_results(folder, write_card(folder, results, examples))
        assert main(["push", str(folder)]) == 0
        return hub.repo(f"{USER}/birds").files

    return files_on_hub


def test_neither_the_report_nor_a_row_nor_its_id_goes_unasked(pushed, tmp_path):
    files = pushed(text_example, on_request=False)
    assert set(files) == {"README.md", "results.json"}
    assert not any(b"pond" in content or b"r100" in content for content in files.values())
    assert b"| a word | crow | 50 |" in files["README.md"]
    assert json.loads((tmp_path / "birds/results.json").read_text())["shortcuts"] == shortcuts()


def test_texts_go_on_request(pushed):
    card = pushed(text_example, on_request=True)["README.md"].decode()
    assert "duck, place=land\n\n- Row r200 ponders" in card and "- Row r101 ponders" in card
    assert '| contains "pond" |' in card
    assert f'model="{USER}/birds"' in card  # so it was not taken for a card that the user had edited


def test_pictures_go_on_request(pushed):
    files = pushed(picture_example, on_request=True)
    pictures = set(files) - {"README.md", "results.json"}
    assert len(pictures) == 5  # three mistakes, and the shortcut's two rows
    for name in pictures:
        assert files[name] == picture_example("any").thumbnail and f"]({name})" in files["README.md"].decode()
