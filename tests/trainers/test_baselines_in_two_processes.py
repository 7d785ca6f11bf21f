"""This file is also the script that the two processes run."""

import contextlib
import os
import sys
from pathlib import Path

import torch

from tests import tiny
from tests.processes import ranks
from tests.trainers.baselines import BASELINES, StopAt, build

CONFIGS = {"cnc": {"set_size": 2}, "group-dro": {"step_size": 0.5}}


def weights_of_all(folder, n_processes):
    """With two processes, each run is also stopped and resumed."""
    weights = {}
    for name in BASELINES:
        arguments = {
            "per_device_train_batch_size": 16 // n_processes,
            "gradient_accumulation_steps": 2,
            "max_steps": 6,
            "save_strategy": "steps",
            "save_steps": 4,
        }
        for stop_at in [5, None][2 - n_processes :]:
            model = tiny.vector_model(hidden_size=8)
            options = {"model": model, "arguments": arguments, "callbacks": [StopAt(stop_at)]}
            trainer = build(name, folder / name, config=CONFIGS.get(name), **options)
            assert trainer.args.world_size == n_processes
            with contextlib.suppress(KeyboardInterrupt):
                trainer.train(resume_from_checkpoint=True)
            trainer.accelerator.wait_for_everyone()
        weights[name] = model.state_dict()
    return weights


def test_two_processes_give_the_weights_of_one(tmp_path):
    with ranks(2, __file__, tmp_path):
        alone = weights_of_all(tmp_path / "one", 1)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in "01")
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    # DFR's solver stops at a tolerance, and so magnifies rounding.
    torch.testing.assert_close(first.pop("dfr"), alone.pop("dfr"), rtol=0.05, atol=0.05)
    torch.testing.assert_close(first, alone, rtol=1e-4, atol=1e-5)


if __name__ == "__main__":
    torch.save(weights_of_all(Path(sys.argv[1], "two"), 2), Path(sys.argv[1], f"{os.environ['RANK']}.pt"))
    torch.distributed.destroy_process_group()
