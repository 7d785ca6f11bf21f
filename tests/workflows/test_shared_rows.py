"""Several processes share out a model's passes, and give one process's result."""

import json
import threading

import numpy as np
import pandas as pd
import torch

from hf_margctrl.cli import main
from hf_margctrl.data.batches import Rows, VectorInputs
from hf_margctrl.models import inference
from tests import tiny
from tests.processes import ranks

# Each process waits in its first pass until the other has begun one too, which only happens if both were given rows.
SCRIPT = """
import json, os, sys, time
from pathlib import Path
from hf_margctrl.cli import main
from hf_margctrl.models import inference

folder, passes = Path(sys.argv[1]), inference.logit_batches
for number, flags in enumerate(json.loads(sys.argv[2])):
    def counted(model, rows, order, *precision):
        if len(order) > 1 and len(rows) >= 100:
            with (folder / f"rows-{number}-{os.environ['RANK']}").open("a") as file:
                file.writelines(f"{len(rows)} {row}\\n" for row in order)
            deadline = time.monotonic() + 120
            while len(list(folder.glob(f"rows-{number}-*"))) < 2 and time.monotonic() < deadline:
                time.sleep(0.01)
        return passes(model, rows, order, *precision)
    inference.logit_batches = counted
    os.environ["HF_MARGCTRL_CACHE"] = str(folder / f"cache-{number}")
    assert main(flags) == 0
"""


def test_two_processes_share_out_audit_predict_and_repair(tmp_path, text_flags):
    model, data = str(tmp_path / "model"), tiny.write_csv(tmp_path / "new.csv", tiny.reviews(200, seed=5))
    tiny.train(tmp_path / "model", *text_flags, "--max_steps", 2)

    def commands(folder):
        given = ["--model", model, "--dataset", data]
        grouped = [*given, "--group_columns", "topic", "--heat_maps", "false"]
        return [
            ["audit", *grouped, "--output_dir", f"{folder}/audit"],
            ["predict", *given, "--output_file", f"{folder}/predicted.csv"],
            ["repair", *grouped, "--freeze_backbone", "--shortcut", "column:topic", "--output_dir", f"{folder}/repair"],
        ]

    one, two = tmp_path / "one", tmp_path / "two"
    with ranks(2, "-c", SCRIPT, tmp_path, json.dumps(commands(two))):
        assert [main(flags) for flags in commands(one)] == [0, 0, 0]
    for number in range(3):
        first, second = (set((tmp_path / f"rows-{number}-{rank}").read_text().splitlines()) for rank in (0, 1))
        assert first and second and not first & second
    pd.testing.assert_frame_equal(*(pd.read_csv(folder / "predicted.csv") for folder in (one, two)), atol=1e-3)
    for run in ("audit", "repair"):
        pd.testing.assert_frame_equal(
            *(pd.read_parquet(folder / run / "predictions.parquet") for folder in (one, two)), atol=1e-3
        )


def test_only_the_callers_thread_touches_an_accelerator(monkeypatch):
    threads = set()

    def on_the_device(model, inputs):
        threads.add((threading.get_ident(), inputs["inputs"].device.type))
        return [torch.zeros(len(inputs["inputs"]), 2)]

    monkeypatch.setattr(inference, "forward", on_the_device)
    rows = Rows(VectorInputs(np.zeros((600, 4))), np.arange(600))
    assert inference.predict_logits(tiny.vector_model().to("meta"), rows).shape == (600, 2)
    assert threads == {(threading.get_ident(), "meta")}
