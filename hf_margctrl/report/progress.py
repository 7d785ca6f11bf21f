"""One progress bar for a run, in place of Trainer's bar and its printed dictionaries."""

from typing import Any

from tqdm.auto import tqdm
from transformers import TrainerCallback

from hf_margctrl.results.wording import percent


class ProgressBar(TrainerCallback):
    def __init__(self, title: str) -> None:
        self.title = title
        self._bar = tqdm(disable=True)
        self._shown: dict[str, str] = {}

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        hidden = not state.is_world_process_zero
        self._bar = tqdm(
            total=state.max_steps,
            initial=state.global_step,
            desc=self.title,
            unit="step",
            disable=hidden,
            mininterval=1,
        )

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._bar.update()

    def on_log(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        logs = kwargs["logs"]
        if "loss" in logs:
            self._shown["loss"] = f"{logs['loss']:.3f}"
        if "eval_worst_group_accuracy" in logs:
            self._shown["worst-group"] = percent(logs["eval_worst_group_accuracy"])
        elif "eval_label_balanced_accuracy" in logs:
            self._shown["label-balanced"] = percent(logs["eval_label_balanced_accuracy"])
        self._bar.set_postfix(self._shown, refresh=False)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._bar.close()
