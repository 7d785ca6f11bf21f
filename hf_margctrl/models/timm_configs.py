"""A config as timm writes it, in the form in which transformers can build its model."""

from typing import Any

from hf_margctrl.models.networks import label_maps


def mend_timm_config(config: Any) -> None:
    if config.model_args:
        # transformers passes the number of classes itself.
        config.model_args = {name: value for name, value in config.model_args.items() if name != "num_classes"}
    names = getattr(config, "label_names", None)
    if not names and len(inner := config.pretrained_cfg.get("label_names") or ()) == config.num_labels:
        names = inner
    if isinstance(names, dict):  # by id, perhaps with gaps
        names = [names.get(str(index), f"LABEL_{index}") for index in range(config.num_labels)]
    if names and len(names) == config.num_labels:
        config.update({"label_names": names, **label_maps(names)})
