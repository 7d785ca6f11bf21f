"""What a training step of each method costs, in processor time and in GPU kernel time, neither of which counts waiting.

    python recipes/rebias/step_time.py --methods erm rebias hex --output_dir runs/step-time

Other flags go on to `hf-margctrl train`. The default is the reduced Biased MNIST.
"""

import math
import time
from typing import Any

import torch
from runs import TWO_MODEL_METHODS, parser_for, prepare, write_table
from transformers import TrainerCallback

from hf_margctrl.api.run.plan import build_trainer, plan_run
from hf_margctrl.methods.choice import choose

WARM_UP_STEPS = 5


class Stopwatch(TrainerCallback):
    def __init__(self, on_gpu: bool) -> None:
        self.profile = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) if on_gpu else None
        self.processor_seconds = self.gpu_seconds = 0.0

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if state.global_step == WARM_UP_STEPS:
            if self.profile:
                torch.cuda.synchronize()
                self.profile.start()
            self.started = time.process_time()
        elif state.global_step == state.max_steps:
            self.processor_seconds = time.process_time() - self.started
            if self.profile:
                torch.cuda.synchronize()
                self.profile.stop()
                self.gpu_seconds = sum(event.self_device_time_total for event in self.profile.key_averages()) / 1e6
                print(self.profile.key_averages().table(sort_by="self_device_time_total", row_limit=14))


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--methods", nargs="+", default=TWO_MODEL_METHODS)
    parser.add_argument("--steps", type=int, default=100)
    options, flags = parser.parse_known_args()
    prepared, given = prepare(["--dataset", "biased-mnist", "--model", "convnet-small", *flags])
    short = {"max_steps": WARM_UP_STEPS + options.steps, "eval_strategy": "no", "save_strategy": "no"}
    rows = []
    for method in options.methods:
        choice = choose(method)
        no_first_stage = {"pretrain_epochs": 0.0} if "pretrain_epochs" in choice.hyperparameters else {}
        plan = plan_run(prepared, choice, given | short | no_first_stage | {"logging_strategy": "no"})
        trainer, stopwatch = (
            build_trainer(prepared, plan, str(options.output_dir)),
            Stopwatch(prepared.device.type == "cuda"),
        )
        trainer.add_callback(stopwatch)
        trainer.train()
        n_steps = plan.arguments["num_train_epochs"] * math.ceil(len(trainer.train_rows) / trainer.total_batch_size)
        each = [seconds / options.steps for seconds in (stopwatch.processor_seconds, stopwatch.gpu_seconds)]
        rows.append([method, *(f"{1000 * seconds:.2f}" for seconds in each), n_steps, f"{n_steps * max(each):.0f}"])
    heading = ["method", "processor ms a step", "GPU ms a step", "steps in a run", "seconds of training"]
    write_table(options.output_dir / "table.md", heading, rows)


if __name__ == "__main__":
    main()
