"""Nothing of the user's rows is published."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

import hf_margctrl as mc
from hf_margctrl.cli import main
from tests import tiny
from tests.cases.rows import QUICK, perfect_model, reviews

MARKER = "zqxmark"
HASH = re.compile(rb"[0-9a-f]{32}")


def marked_rows(kind):
    """With the marker in every cell, id and file name, except for the classes. Some rows are copies."""
    rows = reviews(240).rename(columns={"topic": "source"})
    rows["row_id"] = [f"{MARKER}{number}@example.com" for number in range(240)]
    rows["email"] = [f"{MARKER}{number % 40}@example.com" for number in range(240)]
    rows["text"] = f"{MARKER}a {MARKER}c {MARKER}d {MARKER}e http://{MARKER}.example " + rows["text"].str.replace(
        "film", f"film {MARKER}b"
    )
    rows["source"] += f" {MARKER}"
    rows.loc[220:, "text"] = rows["text"][:20].tolist()
    folder = Path(f"{MARKER}_data")
    if kind == "image":
        images = pd.read_csv(Path(tiny.write_image_folder(folder, 240), "metadata.csv"))
        for name in images["file_name"]:
            (folder / name).rename(folder / f"{MARKER}{name}")
        rows.drop(columns="text").assign(file_name=MARKER + images["file_name"]).to_csv(
            folder / "metadata.csv", index=False
        )
        return str(folder)
    if kind == "table":
        rare = [f"{MARKER}{number % 30}" for number in range(240)]
        rows = rows.drop(columns=["text", "source"]).assign(street=rare, size=np.arange(240) % 2 + np.arange(240) / 300)
    rows.to_csv(f"{folder}.csv", index=False)
    return f"{folder}.csv"


@pytest.mark.parametrize(
    ("kind", "model", "shortcut"),
    [
        ("text", "bag-of-words", f"words:{MARKER}b"),
        ("text", "encoder", f"words:{MARKER}b,book"),
        ("text", "encoder", "boilerplate"),
        ("text", "bag-of-words", "length"),
        ("text", "bag-of-words", "counter-examples"),
        ("table", "linear", "column:street"),
        ("text", "encoder", None),
        ("image", "net", None),
        ("table", "linear", None),
    ],
)
def test_case_72_and_73_a_marker_in_every_cell_is_in_no_upload(hub, logged_in, kind, model, shortcut):
    tiny.save_text_backbone("encoder")
    tiny.save_image_backbone("net")
    flags = [
        "--dataset",
        marked_rows(kind),
        "--max_steps",
        "20",
        "--zero_shot_model",
        "none",
        "--concept_model",
        "none",
    ]
    flags += ["--freeze_backbone"] * (model in ("encoder", "net"))
    assert main(["train", *flags, "--model", model, "--push_to_hub", "--hub_model_id", "plain"]) == 0
    (run,) = Path("runs").iterdir()
    named = ["--shortcut", shortcut] if shortcut else []
    if shortcut == "counter-examples":
        named = [
            "--counter_examples",
            tiny.write_csv(Path(f"{MARKER}.csv"), [{"text": f"bad {MARKER}f{n}", "label": "neg"} for n in range(9)]),
        ]
    assert main(["repair", *flags, "--model", str(run), *named, "--budget", "1", "--output_dir", "fixed"]) == 0
    assert main(["push", "fixed"]) == 0
    assert main(["audit", *flags[:2], *flags[4:8], "--model", "fixed", "--model_card", "tester/fixed"]) == 0
    uploads = {
        (name, content)
        for repo in hub.repos.values()
        for files in repo.commits.values()
        for name, content in files.items()
    }
    assert len(hub.repos) == 2 and {"model.safetensors", "results.json"} <= {name for name, _ in uploads}
    for name, content in uploads:
        # A tokenizer can only remove a word that it holds, and the user typed this one.
        is_typed = name.startswith("tokenizer") and MARKER in (shortcut or "")
        content = content.replace(f"{MARKER}b".encode(), b"") if is_typed else content
        assert MARKER.encode() not in name.encode() + content.lower(), name
        assert not name.endswith(".npz") and not HASH.search(content), name


def test_a_category_that_ten_rows_share_is_still_read():
    rows = pd.DataFrame({"city": ["Oslo", "Rome"] * 60, "size": np.arange(120), "label": [0, 1] * 60})
    assert mc.train(rows, max_steps=60, **QUICK).splits["test"].accuracy == 1


def test_case_74_no_conversion_of_a_pickle_is_asked_for(hub, monkeypatch):
    folder = Path(perfect_model("model", ["neg", "pos"]))
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    hub.add("tester/pickled", folder)
    monkeypatch.setattr("transformers.modeling_utils.auto_conversion", lambda *_, **__: pytest.fail("It was asked."))
    for command in (mc.audit, lambda model, rows: mc.train(rows, model=model)):
        with pytest.raises(mc.InputError, match="no safetensors"):
            command("tester/pickled", reviews())
    assert all(request.startswith(("GET", "HEAD")) for request in hub.requests)
