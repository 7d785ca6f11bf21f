"""The manual's notebook, in a real kernel."""

from pathlib import Path

import nbformat
from nbclient import NotebookClient

import hf_margctrl as mc
from tests import tiny
from tests.api import signed
from tests.hub_stand_in import USER

NOTEBOOK = Path(__file__).parents[2] / "docs/examples/audit_and_repair.ipynb"


def test_the_notebook_finds_the_phrase_and_publishes_a_model_without_it(leaning, frame, fresh, hub, logged_in):
    frame.to_csv("reviews.csv", index=False)
    fresh[["review"]].to_csv("new_reviews.csv", index=False)
    leaning.push_to_hub(f"{USER}/reviews-model")
    hub.add(
        "sentence-transformers/all-MiniLM-L6-v2", Path(tiny.save_text_backbone(Path("backbone"), texts=frame["review"]))
    )
    notebook = nbformat.reads(NOTEBOOK.read_text(encoding="utf-8").replace("you/", f"{USER}/"), as_version=4)

    NotebookClient(notebook, timeout=300).execute()

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    report, name, outcome, *_ = (one.data for one in outputs if one.output_type == "execute_result")
    assert signed.PHRASE in report["text/html"] and signed.PHRASE in name["text/plain"]
    assert outcome["text/plain"] == "'better'"
    published = mc.audit(f"{USER}/reviews-fixed", fresh, discover=False)
    assert signed.worst_group(published, fresh) > signed.worst_group(leaning, fresh) + 0.2
