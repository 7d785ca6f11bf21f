"""Reading a model's files from the Hub or a folder, with one clear message when that fails."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import errors as hub_errors
from transformers.utils import SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME

from hf_margctrl.compat import file_if_present
from hf_margctrl.data.modalities import MODALITIES
from hf_margctrl.errors import InputError, chain_of, hub_reason, lost_connection
from hf_margctrl.models.kernels import kernel_options
from hf_margctrl.models.networks import NETWORKS, networks_of
from hf_margctrl.models.pairs import PairClassifier, PairConfig
from hf_margctrl.models.timm_configs import mend_timm_config

SUGGESTED = [modality.default_model for modality in MODALITIES.values() if modality.auto_class]

NO_SAFETENSORS = (
    "it has no safetensors weights, and pickles are not loaded. Save it again with `save_pretrained`, or with "
    "timm's `save_for_hf(..., safe_serialization=True)`."
)
OF_A_BACKBONE = re.compile(r"\.\d+\.|embed|stem|conv")
# Heads that are made of several layers, tokens that only pretraining uses, and Whisper's fixed sinusoids.
NOT_PRETRAINED = re.compile(
    r"^(\w*classifier|\w*head|score)\.|\.(head|fc|classifier)\.(\d+\.)?\w+$|mask|^encoder\.embed_positions"
)


@contextmanager
def explaining_failure(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if getattr(error, "errno", None) or not (isinstance(error, OSError | ValueError) or lost_connection(error)):
            raise
        raise InputError(
            f"Cannot load the model {name!r}: {_cause_and_cure(name, error)}{hub_reason(error)}"
        ) from error


def _cause_and_cure(name: str, error: BaseException) -> str:
    causes = list(chain_of(error))
    statuses = {getattr(getattr(cause, "response", None), "status_code", None) for cause in causes}
    text = str(error).strip()
    if any(isinstance(cause, hub_errors.GatedRepoError) for cause in causes):
        return "it is gated. Accept its terms on the Hub, then run `hf auth login`."
    if "trust_remote_code" in text:
        return "it runs code from its repository. If you trust that code, pass --trust_remote_code."
    if any(isinstance(cause, hub_errors.RevisionNotFoundError) for cause in causes):
        return "it has no such revision. Check --model_revision."
    if statuses & {401, 403, 404} or "Repo id must" in text or "not a valid model identifier" in text:
        return (
            "there is no such folder, and the Hub has no such model (for a private one, run `hf auth login`). Give a "
            f"folder, a Hub id such as {' or '.join(SUGGESTED)}, or one of: {', '.join(NETWORKS)}."
        )
    if not Path(name).is_dir() and ("connect" in text.lower() or statuses - {None} or lost_connection(error)):
        return "the Hub cannot be reached, and the model is not cached. Try again later, or give --model a folder."
    return f"{text.splitlines()[0]} Choose a transformers or timm model for image, text or audio classification."


def read_config(name: str, trust_remote_code: bool = False, **options: Any) -> Any:
    with explaining_failure(name):
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=trust_remote_code, **options)
    if config.model_type == "timm_wrapper":
        mend_timm_config(config)
    return config


def kind_of(config: Any) -> str:
    """The kind of input that a model with this config classifies."""
    # Some architectures, such as Perceiver, have a classifier of each kind.
    if any("ForImageClassification" in name for name in config.architectures or []):
        return "image"
    usual = next((network.kind for network in networks_of(config)), "image")
    return next((kind for kind, modality in MODALITIES.items() if modality.is_read_by(config)), usual)


def optional_file(name: str, file: str, revision: str | None) -> str | None:
    with explaining_failure(name):
        return file_if_present(name, file, revision)


def pinned(name: str, revision: str | None) -> str | None:
    """The commit that a Hub id means now, so that all its files come from one. None for a folder."""
    if Path(name).exists():
        if revision:
            raise InputError(f"{name} is a folder, which has no revisions. Leave out --model_revision.")
        return None
    paths = (optional_file(name, file, revision) for file in ("config.json", "adapter_config.json"))
    return next((Path(path).parent.name for path in paths if path), revision)  # the cache has a folder for each


def read_model(
    model_class: Any, name: str, config: Any, trust_remote_code: bool = False, revision: str | None = None
) -> tuple[Any, list[str]]:
    """The model, and the names of its weights that the files did not supply. Only a head's may be among them."""
    # Asked for safetensors that a repository lacks, transformers would post its name to a conversion service.
    if not any(optional_file(name, file, revision) for file in (SAFE_WEIGHTS_NAME, SAFE_WEIGHTS_INDEX_NAME)):
        raise InputError(f"Cannot load the model {name!r}: {NO_SAFETENSORS}")
    with explaining_failure(name):
        model, report = model_class.from_pretrained(
            name,
            dtype=torch.float32,
            use_safetensors=True,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
            trust_remote_code=trust_remote_code,
            revision=revision,
            **kernel_options(config),
        )
    lacking = {*report["missing_keys"], *(entry[0] for entry in report["mismatched_keys"])}
    fresh = sorted(lacking & dict(model.named_parameters()).keys())
    if random := [weight for weight in fresh if OF_A_BACKBONE.search(weight) and not NOT_PRETRAINED.search(weight)]:
        raise InputError(
            f"{name!r} lacks weights that {type(model).__name__} needs, such as {random[0]}, which would be random. "
            "Give a checkpoint of the whole architecture, with the names that transformers saves."
        )
    return model, fresh


def read_classifier(
    name: str, config: Any, trust_remote_code: bool = False, revision: str | None = None
) -> tuple[Any, list[str]]:
    if isinstance(config, PairConfig):
        return read_model(PairClassifier, name, config, trust_remote_code, revision)
    networks = networks_of(config)
    model_class = (
        networks[0].model_class if networks else getattr(transformers, str(MODALITIES[kind_of(config)].auto_class))
    )
    return read_model(model_class, name, config, trust_remote_code, revision)


def read_processor(name: str, config: Any, trust_remote_code: bool = False, **options: Any) -> Any:
    """The tokenizer or image processor; None for a model of vectors."""
    with explaining_failure(name):
        return MODALITIES[kind_of(config)].read_processor(name, config, trust_remote_code, **options)
