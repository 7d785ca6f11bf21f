"""Loading a trained classifier or adapter as it was saved, label names included."""

import json
import os
from pathlib import Path
from typing import Any

from safetensors import safe_open

from hf_margctrl.compat import file_if_present
from hf_margctrl.errors import InputError
from hf_margctrl.models.heads import head_name
from hf_margctrl.models.pretrained import explaining_failure, read_classifier, read_config, read_processor
from hf_margctrl.models.saving import ADAPTER_BASE_CONFIG

ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
PROCESSOR_FILES = ("tokenizer_config.json", "preprocessor_config.json")


def load_model(id_or_folder: str | os.PathLike, *, revision: str | None = None, trust_remote_code: bool = False) -> Any:
    """Load a classifier from the Hub or a folder, in evaluation mode. An adapter is merged into its base model.

    A checkpoint that would leave any layer random is refused.
    """
    name = os.fspath(id_or_folder)
    if base := _adapter_base(name, revision):
        return _load_adapter(name, base, revision, trust_remote_code).eval()
    config = read_config(name, trust_remote_code, revision=revision)
    model, fresh_weights = read_classifier(name, config, trust_remote_code, revision=revision)
    _refuse_random(name, fresh_weights)
    return model.eval()


def load_processor(
    id_or_folder: str, model: Any, *, revision: str | None = None, trust_remote_code: bool = False
) -> Any:
    """The tokenizer or image processor that goes with `load_model(id_or_folder)`; None for a model of vectors."""
    base = _adapter_base(id_or_folder, revision)
    if base and not any(_optional_file(id_or_folder, file, revision) for file in PROCESSOR_FILES):
        return read_processor(base, model.config, trust_remote_code)
    return read_processor(id_or_folder, model.config, trust_remote_code, revision=revision)


def _optional_file(name: str, file: str, revision: str | None) -> str | None:
    with explaining_failure(name):
        return file_if_present(name, file, revision)


def _adapter_base(name: str, revision: str | None) -> str | None:
    path = _optional_file(name, ADAPTER_CONFIG, revision)
    return json.loads(Path(path).read_bytes())["base_model_name_or_path"] if path else None


def _load_adapter(name: str, base: str, revision: str | None, trust_remote_code: bool) -> Any:
    from peft import PeftModel

    weights = _optional_file(name, ADAPTER_WEIGHTS, revision)
    if weights is None:
        raise InputError(f"The adapter {name!r} has no {ADAPTER_WEIGHTS}, and pickles are not loaded. Save it again.")
    with safe_open(weights, "pt") as file:
        keys = file.keys()
        shapes = {key.removeprefix("base_model.model."): file.get_slice(key).get_shape() for key in keys}
    own_config = _optional_file(name, ADAPTER_BASE_CONFIG, revision)
    config = read_config(own_config or base, trust_remote_code)
    model, fresh_weights = read_classifier(base, config, trust_remote_code)
    # Other tools' adapters record their number of classes only in the shape of their head.
    if (n_logits := shapes.get(f"{head_name(model)}.weight", [config.num_labels])[0]) != config.num_labels:
        config.num_labels = n_logits
        model, fresh_weights = read_classifier(base, config, trust_remote_code)
    _refuse_random(name, [weight for weight in fresh_weights if weight not in shapes])
    with explaining_failure(name):
        return PeftModel.from_pretrained(model, name, revision=revision).merge_and_unload()


def _refuse_random(name: str, fresh_weights: list[str]) -> None:
    if fresh_weights:
        raise InputError(
            f"{name!r} is not a whole classifier: it lacks {', '.join(fresh_weights[:6])}, which would be random. "
            "Use a fine-tuned model, or save the adapter with these layers in modules_to_save."
        )
