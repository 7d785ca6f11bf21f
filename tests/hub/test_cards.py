import re
from xml.etree import ElementTree

import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

from hf_margctrl.data.modalities.base import Example
from hf_margctrl.report.hub.cards import render_card, write_card
from tests.hub.finished_run import run_results
from tests.hub_rules import metadata_errors
from tests.report.samples import shortcuts


def as_page(card):
    html = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(ModelCard(card).text)
    return ElementTree.fromstring(f"<page>{html}</page>")


def rows_of(page):
    return [["".join(cell.itertext()) for cell in row] for row in page.iter("tr")]


def test_metadata_names_the_sources_and_the_scores():
    card = render_card(run_results(hub={"repo_id": "me/bird-net"}))
    data = ModelCard(card).data
    assert (data.base_model, data.datasets) == ("timm/net", ["someone/birds"])
    assert (data.model_name, data.pipeline_tag) == ("bird-net", "image-classification")
    scores = {score.metric_type: score.metric_value for score in data.eval_results if score.dataset_split == "test"}
    assert (scores["worst_group_accuracy"], scores["accuracy"]) == (0.5, 0.875)
    assert not metadata_errors(card)


def test_the_text_has_the_groups_the_method_and_the_ways_to_use_and_repeat_it():
    page = as_page(render_card(run_results(hub={"repo_id": "me/bird-net"})))
    for row in (
        ["duck, place=land (worst)", "2", "50.0", "1.3 to 98.7"],
        ["penalty", "0.25"],
        ["group labels used in training", "none"],
        ["group labels used in selection", "place on the validation split"],
    ):
        assert row in rows_of(page)
    usage, command = (block.find("code").text for block in page.iter("pre"))
    assert 'pipeline("image-classification", model="me/bird-net")' in usage
    assert command == "hf-margctrl train --loss sd\n"
    assert [image.get("src") for image in page.iter("img")] == ["curves.png"]
    assert "has only 2 rows" in "".join(page.itertext())


@pytest.mark.parametrize("hub_id", [None, "/home/me/my model", "../model"])
def test_local_sources_stay_out_of_the_metadata(hub_id):
    results = run_results()
    results["model"] |= {"name": "my model", "hub_id": hub_id}
    results["dataset"] |= {"name": "données (2).csv", "hub_id": hub_id}
    card = render_card(results)
    assert not {"base_model", "datasets"} & ModelCard(card).data.to_dict().keys()
    assert not metadata_errors(card) and "/home" not in card


@pytest.mark.parametrize(
    "text",
    ["<b>x</b> &amp;", "a | b \\| c", "[x](y) ![x](y)", "*a* __b__ ~~c~~ `d`", "{{ 7 * 7 }}", "# a", "12. a", "---"],
)
def test_the_users_text_stays_text(tmp_path, text):
    def card_with(text):
        results = run_results(label_names=("crow", text), place=text, command=f"train\n```\n{text}")
        results |= {"verdict": {"text": text}, "shortcuts": shortcuts(word=text, label=text)}
        results["dataset"] |= {"name": text, "hub_id": "some/data"}
        return render_card(write_card(tmp_path, results, {text: [Example(text=text)]}))

    card = card_with(text)
    page, plain = as_page(card), as_page(card_with("plain"))
    assert f"{text}, place={text} (worst)" in [row[0] for row in rows_of(page)]
    found = [f'contains "{text}"', text, "50", "42.0", "29.0 to 56.0", "97.0", f"42.0% (remove {text})"]
    assert found in rows_of(page)
    assert [[item.text for item in page.iter(tag)].count(text) for tag in ("p", "h3", "li")] == [1, 1, 1]
    assert {element.tag for element in page.iter()} == {element.tag for element in plain.iter()}
    assert not metadata_errors(card)


def test_a_run_without_groups_never_speaks_of_a_worst_group():
    results = run_results(selection={"rule": "label-balanced", "split": "validation", "step": 3})
    results["splits"]["test"] |= {"worst_group": None, "worst_group_accuracy": None}
    card = render_card(results)
    assert not re.search("worst.group", card, re.IGNORECASE)
    assert "best label-balanced accuracy on validation" in card
