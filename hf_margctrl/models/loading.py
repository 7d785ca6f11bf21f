"""Loading a trained classifier or adapter as it was saved, label names included."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import safe_open

from hf_margctrl.errors import InputError
from hf_margctrl.models.adapters import merged
from hf_margctrl.models.heads import head_name
from hf_margctrl.models.padding import resize_vocabulary
from hf_margctrl.models.pretrained import (
    explaining_failure,
    optional_file,
    read_classifier,
    read_config,
    read_processor,
)
from hf_margctrl.models.saving import ADAPTER_BASE_CONFIG
from hf_margctrl.results.stored import ADAPTER_CONFIG

ADAPTER_WEIGHTS = "adapter_model.safetensors"
GENERATES = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
PROCESSOR_FILES = ("tokenizer_config.json", "preprocessor_config.json")


class Base(NamedTuple):
    """The model that an adapter was made for."""

    name: str
    revision: str | None


def load_model(id_or_folder: str | os.PathLike, *, revision: str | None = None, trust_remote_code: bool = False) -> Any:
    """Load a classifier from the Hub or a folder, in evaluation mode. An adapter is merged into its base model.

    One that cannot be merged, such as a tuned prompt, is returned as a `PeftModel`. A checkpoint that would leave any
    layer random is refused.
    """
    name = os.fspath(id_or_folder)
    if base := _adapter_base(name, revision):
        return _load_adapter(name, base, revision, trust_remote_code).eval()
    config = read_config(name, trust_remote_code, revision=revision)
    model, fresh_weights = read_classifier(name, config, trust_remote_code, revision=revision)
    if fresh_weights and any(saved.endswith(GENERATES) for saved in config.architectures or []):
        raise InputError(
            f"{name!r} generates text, and has no head that classifies. Audit it with a --prompt and the words of its "
            "--answers, or `train` a classifier from it."
        )
    _refuse_random(name, fresh_weights)
    return model.eval()


def load_processor(
    id_or_folder: str, model: Any, *, revision: str | None = None, trust_remote_code: bool = False
) -> Any:
    """The tokenizer or image processor that goes with `load_model(id_or_folder)`; None for a model of vectors."""
    base = _adapter_base(id_or_folder, revision)
    if base and not any(optional_file(id_or_folder, file, revision) for file in PROCESSOR_FILES):
        return read_processor(base.name, model.config, trust_remote_code, revision=base.revision)
    return read_processor(id_or_folder, model.config, trust_remote_code, revision=revision)


def _adapter_base(name: str, revision: str | None) -> Base | None:
    if not (path := optional_file(name, ADAPTER_CONFIG, revision)):
        return None
    with explaining_failure(name):
        config = json.loads(Path(path).read_bytes())
    if not (base := config.get("base_model_name_or_path")):
        raise InputError(
            f"The adapter {name!r} does not name its base model. Set base_model_name_or_path in its {ADAPTER_CONFIG}, "
            "or save the merged model."
        )
    # A relative path was written from some other working folder, most often that which holds the adapter.
    beside = Path(name).resolve().parent / base
    is_beside = Path(name).is_dir() and not Path(base).exists() and (beside / "config.json").is_file()
    return Base(str(beside) if is_beside else base, config.get("revision"))


def _load_adapter(name: str, base: Base, revision: str | None, trust_remote_code: bool) -> Any:
    from peft import PeftModel

    shapes = _adapter_shapes(name, revision)
    config = read_config(base.name, trust_remote_code, revision=base.revision)
    base_tokens = getattr(config.get_text_config(), "vocab_size", None)
    if config_file := optional_file(name, ADAPTER_BASE_CONFIG, revision) or optional_file(
        name, "config.json", revision
    ):
        config = read_config(config_file, trust_remote_code)
    n_tokens: Any = getattr(config.get_text_config(), "vocab_size", None)
    if n_tokens != base_tokens:
        config.get_text_config().vocab_size = base_tokens
    model, fresh_weights = read_classifier(base.name, config, trust_remote_code, revision=base.revision)
    # Other tools' adapters record their numbers of classes and of tokens only in the shapes of their weights.
    if (n_logits := shapes.get(f"{head_name(model)}.weight", [config.num_labels])[0]) != config.num_labels:
        config.num_labels = n_logits
        model, fresh_weights = read_classifier(base.name, config, trust_remote_code, revision=base.revision)
    if base_tokens and (n_tokens := shapes.get(_embedding_name(model), [n_tokens])[0]) != base_tokens:
        resize_vocabulary(model, n_tokens)
    _refuse_random(name, [weight for weight in fresh_weights if weight not in shapes])
    with explaining_failure(name):
        adapted = PeftModel.from_pretrained(model, name, revision=revision)
    adapted.active_peft_config.base_model_name_or_path = base.name
    return merged(adapted)


def _adapter_shapes(name: str, revision: str | None) -> dict[str, list[int]]:
    """By the names that the base model has for the weights."""
    weights = optional_file(name, ADAPTER_WEIGHTS, revision)
    if weights is None:
        raise InputError(f"The adapter {name!r} has no {ADAPTER_WEIGHTS}, and pickles are not loaded. Save it again.")
    with safe_open(weights, "pt") as file:
        keys = file.keys()
        shapes = {key.replace(".base_layer.", "."): file.get_slice(key).get_shape() for key in keys}
    # A tuned prompt has one wrapper less than other adapters.
    return {key.removeprefix(prefix): shapes[key] for prefix in ("base_model.", "base_model.model.") for key in shapes}


def _embedding_name(model: Any) -> str:
    with suppress(NotImplementedError):
        embedding = model.get_input_embeddings()
        return next((f"{name}.weight" for name, module in model.named_modules() if module is embedding), "")
    return ""


def _refuse_random(name: str, fresh_weights: list[str]) -> None:
    if fresh_weights:
        raise InputError(
            f"{name!r} is not a whole classifier: it lacks {', '.join(fresh_weights[:6])}, which would be random. "
            "Use a fine-tuned model, or save the adapter with these layers in modules_to_save."
        )
