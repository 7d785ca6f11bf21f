"""The search as a `Trainer`, for scripts that change one class name."""

import logging
import time
from typing import Any

from transformers.trainer_utils import TrainOutput

from hf_margctrl.errors import InputError
from hf_margctrl.repairing.choice import Decision
from hf_margctrl.repairing.judging import judge
from hf_margctrl.repairing.leads import Leads
from hf_margctrl.repairing.search import Search
from hf_margctrl.results.predictions import SplitPredictions
from hf_margctrl.results.records import Verdict
from hf_margctrl.trainers.methods.last_layer import RefitsHead
from hf_margctrl.trainers.support.trackers import Trackers

logger = logging.getLogger(__name__)


class AutoTrainer(RefitsHead):
    """Uses class labels alone, and the validation split's groups when `select` is worst-group. See `AutoConfig`.

    It searches linear heads on the initial model's features. Where more than the head is trainable, it then trains
    copies of the whole model. The winner ends up in `model`, and `verdict` compares it with the best ERM.
    """

    method_name = "auto"
    leads = Leads()
    search: Search | None = None

    @property
    def decision(self) -> Decision | None:
        return self.search.decision if self.search else None

    def check_data(self) -> None:
        if self.balance == "group":
            raise InputError("Auto never reads the training split's groups. Set balance to none or class.")
        super().check_data()

    def train(self, resume_from_checkpoint: Any = None, trial: Any = None, *args: Any, **kwargs: Any) -> TrainOutput:
        """Trials that `output_dir` holds are continued, whatever `resume_from_checkpoint` says."""
        if trial is not None:
            raise InputError("Auto tunes itself, so it cannot be a trial of a search. Call train().")
        started = time.monotonic()
        self.before_training(resuming=False)
        self.state.log_history, trackers = [], Trackers.of(self)
        trackers.begin(self.model)
        search = Search(self, self.leads)
        search.run()
        self.search, chosen = search, search.decision.chosen
        winner = search.trained.get(chosen.name)
        self.state.global_step, self.history.curves = (winner.step, winner.curves) if winner else (0, {})
        self.held_out_scores[self.select] = float(self.scores(search.on_validation(chosen)[None])[0])
        self.refit_choices[self.select] = {}
        logger.info("Chose: %s. %s", chosen.name, search.decision.reason)
        for number, (tried, score) in enumerate(search.decision.scores.items(), 1):
            self.state.log_history.append(
                {"trial": tried.name, "score": score, "chosen": tried is chosen, "step": number}
            )
            trackers.log({"trial_score": score, "trial": tried.name}, number)
        metrics = {"train_runtime": time.monotonic() - started}
        self.log(metrics | {self.selection_metric: self.held_out_scores[self.select]})
        return TrainOutput(self.state.global_step, float("nan"), metrics)

    def verdict(self, dataset: Any = None, scored: SplitPredictions | None = None) -> Verdict:
        """The model against the best ERM on a test set, whose `scored` rows may be at hand. None means validation."""
        if self.search is None:
            raise InputError("There is no verdict before training. Call train() first.")
        rows = None if dataset is None else self.rows_of(dataset, need_labels=True)
        scored = scored or self.split_predictions(self.validation_rows if rows is None else rows)
        Trackers.of(self).log_verdict(verdict := judge(self.search, rows, scored))
        return verdict

    def describe_run(self) -> dict[str, Any]:
        described = super().describe_run()
        if not self.search:
            return described
        decision, chosen = self.search.decision, self.search.decision.chosen
        is_fitted_head = not self.search.trained and not (self.leads.repairs and chosen is decision.erm)
        described["method_details"] |= {"chosen": chosen.name} | (
            {"fitted_on": "train and validation"} if is_fitted_head else {}
        )
        candidates = [
            {"name": trial.name, "score": score, "chosen": trial is chosen, "erm": trial.is_erm}
            for trial, score in decision.scores.items()
        ]
        auto = {"chosen": chosen.name, "erm": decision.erm.name, "reason": decision.reason}
        described["auto"] = auto | {"shortcut_proven": bool(self.search.shortcuts), "candidates": candidates}
        return described | ({"method": "repair", "method_title": "Repair"} if self.leads.repairs else {})
