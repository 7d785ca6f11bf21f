"""What a trainer can say about its own run, in the shape of `results.json`."""

import dataclasses
from pathlib import Path
from typing import Any

from hf_margctrl.data.batches import Rows
from hf_margctrl.methods.choice import Choice

PIPELINE_TAGS = {
    "ForAudioClassification": "audio-classification",
    "ForSequenceClassification": "text-classification",
    "ForImageClassification": "image-classification",
}
RECORDED_ARGUMENTS = (
    "learning_rate",
    "weight_decay",
    "lr_scheduler_type",
    "num_train_epochs",
    "max_steps",
    "per_device_train_batch_size",
    "gradient_accumulation_steps",
    "seed",
)


def describe_run(trainer: Any) -> dict[str, Any]:
    choice = Choice(trainer.method, trainer.method if trainer.method.loss_function else trainer.margin_loss.method)
    arguments = trainer.args.to_dict()
    selection, details = _selection(trainer), trainer.method_details()
    uses_groups = trainer.grouped_data.uses_training_groups
    return {
        "kind": "train",
        "method": choice.method.name,
        "loss": choice.loss.name,
        "method_title": choice.title,
        "hyperparameters": dataclasses.asdict(trainer.method_config),
        "loss_hyperparameters": {} if choice.method is choice.loss else dataclasses.asdict(trainer.margin_loss.config),
        "settings": {"balance": trainer.balance} | {name: arguments[name] for name in RECORDED_ARGUMENTS},
        "command": None,
        "model": _model(trainer.model),
        "dataset": {
            "name": getattr(getattr(trainer.train_dataset, "info", None), "dataset_name", None),
            "hub_id": None,
            "kind": None,
            "label_names": trainer.class_names,
            "group_columns": trainer.group_columns,
            "group_mode": trainer.group_mode,
            "multi_label": trainer.is_multi_label,
            "notes": [],
            "warnings": [],
            "skipped_rows": {},
        },
        "group_labels": {
            "training": describe_grouping(trainer.train_rows, for_training=True) if uses_groups else None,
            "selection": describe_grouping(trainer.validation_rows) if selection["rule"] == "worst-group" else None,
        },
        "selection": selection,
        "calibration": None,
        "history": {"validation" if key == "eval" else key: curves for key, curves in trainer.history.curves.items()},
        **({"method_details": details} if details else {}),
    }


def _selection(trainer: Any) -> dict[str, Any]:
    state, kept = trainer.state, trainer.checkpointed.get("best")
    if kept and kept.best:
        best = kept.best[kept.rules[0]]
        return {"rule": kept.rules[0], "split": "validation", "step": best["step"], "value": best["value"]}
    if trainer.args.load_best_model_at_end and state.best_model_checkpoint:
        metric = trainer.args.metric_for_best_model.removeprefix("eval_").removeprefix("mean_")
        rule = metric.removesuffix("_accuracy").replace("_", "-")
        return {"rule": rule, "split": "validation", "step": state.best_global_step, "value": state.best_metric}
    return {"rule": "last", "split": None, "step": state.global_step, "value": None}


def describe_grouping(rows: Rows, for_training: bool = False) -> str | None:
    if rows.attributes is None:
        return None
    columns = list(dict.fromkeys(name for cell in rows.attributes.cells for name in cell))
    if not rows.attributes.overlapping:
        return " x ".join(["label", *columns])
    return f"label x {'any' if for_training else 'each'} of {', '.join(columns)}"


def _model(model: Any) -> dict[str, Any]:
    adapted = hasattr(model, "get_base_model")
    architecture = type(model.get_base_model() if adapted else model).__name__
    source = getattr(model, "name_or_path", "")
    is_hub_id = bool(source) and not Path(source).exists() and not Path(source).is_absolute()
    return {
        "name": source if is_hub_id else Path(source).name or architecture,
        "hub_id": source if is_hub_id else None,
        "mode": "adapter" if adapted else "full",
        "pipeline_tag": next((tag for ending, tag in PIPELINE_TAGS.items() if ending in architecture), None),
    }
