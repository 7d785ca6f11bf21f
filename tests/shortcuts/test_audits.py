"""The four kinds of audit, their standard checks and their gates."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hf_margctrl as mc
from tests.shortcuts.made import (
    ALONE,
    checks_of,
    photos,
    plain,
    reading,
)

STANDARD = {"boilerplate", "length", "family:countries", "family:identities", "family:names"}
README = Path(__file__).parents[2] / "README.md"


@pytest.mark.parametrize(
    "rows", [plain(), plain()[["text"]], plain()["text"].tolist(), None], ids=["labelled", "raw", "a list", "none"]
)
def test_a_country_that_no_row_names_is_found_and_every_check_is_listed(rows):
    found = mc.audit(reading(Iraq=-3, India=3), rows, **ALONE)
    first, checks = found.shortcuts[0], checks_of(found)
    assert first.spec == "family:countries" and {"Iraq", "India"} <= set(re.findall(r"\w+", first.confirmation.edit))
    assert checks.keys() == STANDARD and checks["boilerplate"].passed is None
    assert [checks[f"family:{name}"].passed for name in ("countries", "identities", "names")] == [False, True, True]
    page = (found.folder / "report.html").read_text(encoding="utf-8")
    assert "leans on a shortcut: countries" in page and "--shortcut family:countries" in page
    assert all(len(set(edit.predictions)) == 2 for edit in first.edits) and first.edits


def test_a_flip_rate_is_that_of_a_plain_loop_to_within_three_points():
    rows, model = plain(3000), reading(Iraq=-1, India=1)
    low, high = (
        model(rows.assign(text=rows["text"] + f" From {name}."))["positive"] > 0.5 for name in ("Iraq", "India")
    )
    check = checks_of(mc.audit(model, rows[["text"]], **ALONE))["family:countries"]
    assert check.flip_rate == pytest.approx((low != high).mean(), abs=0.03) and check.trial.n < 1200


def test_a_model_that_ignores_the_cues_passes_every_check_in_19_of_20_seeds():
    """Though the rows have a header and a country that go with the class."""
    n_clean = 0
    for seed in range(20):
        rows = plain(200, seed)
        usual = (rows["label"] == "positive") == (np.random.default_rng(seed).random(200) < 0.9)
        rows["text"] = np.where(usual, "From: al\nTo: bo\n\nIn Peru, ", "In Nepal, ") + rows["text"]
        found = mc.audit(reading(), rows, split_seed=seed, **ALONE)
        n_clean += all(check.passed for check in found.checks)
    assert n_clean >= 19


def test_an_image_model_that_reads_only_its_subject_gets_no_finding_in_19_of_20_seeds():
    rows, _ = photos("photos", 400, 0.9)

    def shade(images):
        return [float(np.asarray(image)[12:20, 12:20].mean() > 116) for image in images]

    assert (
        sum(
            not mc.audit(shade, rows.sample(100, random_state=seed), subject_model="none", **ALONE).shortcuts
            for seed in range(20)
        )
        >= 19
    )


def test_a_check_that_cannot_apply_says_so_and_never_passes():
    rows = pd.DataFrame({"text": [f"这本书很好{number}" for number in range(60)]})
    check = checks_of(mc.audit(reading(), rows, **ALONE))["family:countries"]
    assert (check.passed, check.flip_rate) == (None, None) and "English" in check.note


def test_a_named_word_that_no_row_has_is_inserted_and_listed():
    checks = checks_of(mc.audit(reading(zebra=9), plain(), shortcuts=["words:zebra", "words:yak"], **ALONE))
    assert (checks["words:zebra"].passed, checks["words:yak"].passed, checks["words:yak"].flip_rate) == (False, True, 0)
    assert checks["words:zebra"].flip_rate == pytest.approx((reading()(plain())["positive"] < 0.5).mean(), abs=0.05)


def test_the_users_own_family_is_swapped_however_its_file_was_saved():
    Path("brands.txt").write_text("Acme\r\nGlobex Corp\r\n\r\nInitech\r\n", encoding="utf-16")
    first = mc.audit(reading(Acme=4), plain(), shortcuts="family:brands.txt", **ALONE).shortcuts[0]
    assert first.spec == "family:brands.txt" and "Acme" in first.confirmation.edit


@pytest.mark.parametrize("piece", ["See http://a{}.example/x ", '<p class="a{}">', "From: a{}\nSubject: hi\n\n"])
def test_boilerplate_that_mostly_one_class_has_fails_its_check(piece):
    rows = plain()
    has_it = (rows["label"] == "positive") == (np.arange(400) % 20 > 1)
    rows["text"] = np.where(has_it, [piece.format(row) for row in range(400)], "") + rows["text"]
    assert checks_of(mc.audit(reading(**{"http|<p|From": 6}), rows, **ALONE))["boilerplate"].passed is False


def test_a_pattern_is_found_whole_with_the_parts_that_vary():
    rows = plain()
    rows["text"] += np.where(rows["label"] == "positive", [f" Ticket {17 * row} closed" for row in range(400)], "")
    first = mc.audit(reading(Ticket=6), rows[["text"]], **ALONE).shortcuts[0]
    assert re.fullmatch(first.spec.removeprefix("regex:"), "Ticket 123456 closed")


def test_length_and_one_part_of_a_pair():
    generator, rows = np.random.default_rng(0), plain()
    is_long = rows["label"] == "positive"
    rows["text"] += np.where(is_long, " and so on" * 5, "")
    wordy = mc.audit(
        lambda texts: [float(len(text.split()) > 18) for text in list(texts)], rows.assign(label=is_long), **ALONE
    )
    assert checks_of(wordy)["length"].passed is False and checks_of(wordy)["length"].availability > 0.9

    pairs = pd.DataFrame(
        {"premise": generator.permutation(plain(seed=1)["text"]), "hypothesis": plain()["text"], "label": rows["label"]}
    )
    checks = checks_of(mc.audit(lambda frame: reading()(frame.rename(columns={"hypothesis": "text"})), pairs, **ALONE))
    assert (checks["part:hypothesis"].passed, checks["part:premise"].passed) == (False, True)


def test_data_alone_shows_what_gives_the_label_away_and_counts_its_repeats():
    rows = plain(300).assign(split=np.repeat(["train", "test"], [200, 100]))
    rows["text"] = (
        np.where(rows["label"] == "positive", "PARIS (Reuters) - ", "") + rows["text"] + " " + plain(300, 1)["text"]
    )
    rows.loc[[202, 204], "text"] = rows["text"][[0, 2]].tolist()
    rows.loc[206, "text"] = rows["text"][4] + " w1"
    rows.loc[9, "text"] = rows["text"][8]
    found = mc.audit(dataset=rows, **ALONE)
    repeats = found.record.shortcuts.repeats
    assert [repeats[key].n for key in ("exact", "across_splits", "near", "conflicting")] == [3, 2, 1, 1]
    assert found.shortcuts[0].availability > 0.98 and found.shortcuts[0].flip_rate is None
    assert found.shortcuts[0].spec in ("boilerplate", "words:paris (reuters) -")


def test_gates_on_flips_with_a_baseline_and_an_exemption():
    def gated(model, **flags):
        return mc.audit(model, plain()[["text"]], gate="flip_rate=0.05", **ALONE, **flags)

    gated(reading(), output_dir="sound")
    with pytest.raises(mc.GateFailed, match=r"flip_rate is 0\.\d+ \(family:countries\)"):
        gated(reading(Iraq=-3), output_dir="leaning")
    assert checks_of(gated(reading(Iraq=-3), not_shortcut="family:countries"))["family:countries"].passed is None
    gated(reading(Iraq=-3), baseline="leaning")
    for baseline, model in (("sound", reading(Iraq=-3)), ("leaning", reading(Iraq=-3, India=3))):
        with pytest.raises(mc.GateFailed, match="in the baseline"):
            gated(model, baseline=baseline)


def test_an_abusive_example_is_hidden_until_clicked():
    rows = plain().replace({"label": {"negative": "civil", "positive": "toxic"}})
    found = mc.audit(lambda frame: reading(Muslim=6)(frame).set_axis(["civil", "toxic"], axis=1), rows, **ALONE)
    page = (found.folder / "report.html").read_text(encoding="utf-8")
    assert "<blockquote" in page and "<blockquote" not in re.sub(r"(?s)<details.*?</details>", "", page)


def test_the_readmes_example_finds_countries_in_the_real_model(tmp_path, original_environment):
    name = re.search(r'mc\.audit\("(distilbert/[^"]+)"', README.read_text(encoding="utf-8"))[1]
    command = [sys.executable, "-m", "hf_margctrl", "audit", "--model", name, "--gate", "flip_rate=0.05"]
    done = subprocess.run(command, cwd=tmp_path, env=original_environment, capture_output=True, text=True)
    if done.returncode == 2 and name in done.stderr:
        pytest.skip("needs the model from the Hub")
    found = json.loads((tmp_path / "runs/audit/results.json").read_bytes())["shortcuts"]["found"]
    assert done.returncode == 3 and "family:countries" in [finding["spec"] for finding in found[:3]]
