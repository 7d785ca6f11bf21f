"""What `report.html` says. How it looks is in test_page_in_browser.py."""

import dataclasses
import html
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from hf_margctrl.report.page import REPORT_FILE, write_report
from hf_margctrl.report.page.example import excerpt
from hf_margctrl.results.stored import read_predictions, read_results
from tests.report.samples import audit_of, birds, shortcuts, text_example, verdict


@pytest.fixture
def page(tmp_path):
    def written(rows, example_of=None, **more):
        write_report(tmp_path, audit_of(rows, **more), {"test": rows}, example_of)
        return (tmp_path / REPORT_FILE).read_text(encoding="utf-8")

    return written


def part(page, name):
    return re.search(rf'<(header|section) id="{name}".*?</\1>', page, re.DOTALL)[0]


def words(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def test_the_opening_sets_the_worst_group_against_the_average(page):
    opening = words(part(page(birds()), "verdict"))
    assert "Right 87.5% of the time, but only 60.0% in the worst group" in opening
    assert "“duck, place=land” (100 rows), 27.5 points below the average. 1 of the 4 groups falls behind" in opening


def test_the_unluckiest_of_many_equal_groups_raises_no_alarm(page):
    wrong = np.random.default_rng(0).binomial(20, 0.2, size=2000)
    written = page(birds(wrong, size=20, places=[f"p{number}" for number in range(1000)]))
    assert "no group is clearly behind" in written
    assert "the worst 200 of 2,000" in written and len(written) < 300_000


def test_groups_are_listed_worst_first_and_drawn_where_their_figures_say(page):
    groups = part(page(birds()), "groups")
    assert "duck, place=land 100 rows 60.0% 49.7 to 69.7 crow, place=water 100 rows 90.0%" in words(groups)
    assert re.findall(r'<text x="([\d.]+)%" y="13">(\d+)%', groups)[::5] == [("0.0", "0"), ("100.0", "100")]
    assert list(map(float, re.findall(r'cx="([\d.]+)%"', groups))) == [60, 90, 100, 100]


def test_a_histogram_has_each_groups_share_of_mistakes_left_of_zero(page):
    def area(path):
        return sum(100 - float(top) for top in re.findall(r"V([\d.]+)H", path))

    areas = np.reshape([area(path) for path in re.findall(r' d="(.*?)"', part(page(birds()), "margins"))], (4, 2))
    assert areas[:, 0] / areas.sum(axis=1) == pytest.approx([0.4, 0.1, 0, 0], abs=0.002)


def test_label_errors_are_the_confident_mistakes_with_the_surest_first(page):
    errors = words(part(page(birds(), text_example), "label-errors"))
    assert "In 2 rows" in errors and "suggestions" in errors
    # The logistic function of 5, and of 4.
    assert re.findall(r"Row (\w+) .*? Labelled (\w+) , predicted (\w+) \((.*?)\)", errors) == [
        ("r200", "duck", "crow", "99.3%"),
        ("r100", "crow", "duck", "98.2%"),
    ]


def test_a_shortcut_leads_where_there_are_no_groups_and_its_word_is_marked(page):
    written = page(birds((5, 5), places=["all"]), text_example, shortcuts=shortcuts())
    assert 'leans on a shortcut: contains "pond"' in words(part(written, "verdict"))
    found = part(written, "shortcuts")
    assert "Row r100 ponders by a <mark>Pond</mark>." in found
    assert "flips 42.0% of the predictions" in words(found)


def test_an_edit_is_shown_with_its_control_and_its_reverse(page):
    searched = shortcuts()
    edit = searched["found"][0]["confirmation"]
    edit |= {"reverse": edit | {"edit": "insert pond", "flipped": 9}}
    found = words(part(page(birds(), shortcuts=searched), "shortcuts"))
    assert "42.0% of the predictions, and a control edit 4.0%" in found and "(insert pond) flips 18.0%" in found


def test_an_empty_search_is_reported(page):
    assert "No shortcut stood out among 1,200 candidates" in page(birds(), shortcuts=shortcuts() | {"found": []})


def test_a_search_that_failed_does_not_clear_the_model(page):
    written = page(birds(), shortcuts=shortcuts() | {"tried": 0, "found": [], "failed": "MemoryError"})
    assert "search for shortcuts failed" in written and "stood out" not in written


def test_a_verdict_puts_erm_beside_the_chosen_model(page):
    chosen = birds((5, 15, 15, 5))
    auto = {"chosen": "SD", "reason": "It scored best.", "candidates": [{"name": "SD", "score": 0.8, "chosen": True}]}
    written = words(page(chosen, verdict=verdict(birds(), chosen), auto=auto))
    assert "The worst group got better The fix worked. Accuracy on real rows 90.0% from 87.5%" in written
    assert "Worst group 85.0% +25.0 points; 95% interval +16.0 to +34.0" in written
    assert written.count("duck, place=land 100 rows 60.0% 49.7 to 69.7 85.0%") == 1
    assert "model-labelled" in written and "It scored best." in written


def test_when_erm_is_best_it_is_shown_alone(page):
    written = words(page(birds(), verdict=verdict(birds(), birds(), outcome="erm")))
    assert "Plain training (ERM) was best" in written and "Change, in points" not in written


def test_without_logits_or_groups_it_claims_neither(page):
    written = page(birds((5, 30), places=["all"], logits=False))
    assert "only 70.0% in the worst class" in written and "worst group" not in written
    assert 'id="margins"' not in written and 'id="label-errors"' not in written


@pytest.mark.parametrize(
    "change",
    [
        {"logits": np.zeros((400, 2))},
        {"logits": np.tile([0, -np.inf], (400, 1))},
        {"predictions": np.full(400, -1)},
        {"labels": np.zeros(400, dtype=np.int64), "group_columns": {}},
        {"group_columns": {"about": pa.array([["a", "b"], ["a"], [], ["b"]] * 100)}},
        {"group_columns": {"about": pa.array(["0"] * 400)}, "group_mode": "overlap"},
    ],
    ids=["equal logits", "infinite logits", "unknown class", "one class", "overlap", "nobody in a group"],
)
def test_odd_predictions_still_give_a_page(page, change):
    written = page(dataclasses.replace(birds(), **change), text_example)
    assert not re.search(r"\b(nan|inf|None)\b", written)


def test_a_run_stored_in_format_1_gets_a_page_with_curves(tmp_path):
    run = Path(__file__).parents[1] / "formats/v1/finished"
    write_report(tmp_path, read_results(run), read_predictions(run))
    written = (tmp_path / REPORT_FILE).read_text(encoding="utf-8")
    assert "Right 7.5% of the time, and no better than guessing" in written
    assert "is the average. Left out for having no rows: 1 group." in words(written)
    # The first group is wholly wrong at steps 3 and 6 of 6.
    assert re.search(r'class="line series-0" d="(.*?)"', part(written, "curves"))[1] == "M50 100L100 100"


@pytest.mark.parametrize(
    ("text", "word", "marked"),
    [
        ("x " * 900 + "a.b" + " y" * 900, "a.b", ["a.b"]),
        ("他喜欢池塘", "池塘", ["池塘"]),
        ("no such thing", "pond", []),
    ],
    ids=["far into a long text", "no spaces", "absent"],
)
def test_an_excerpt_is_short_and_keeps_the_word(text, word, marked):
    pieces = excerpt(text, word)
    assert pieces[1::2] == marked
    assert len("".join(pieces)) < 300 and "".join(pieces).strip("…") in text
