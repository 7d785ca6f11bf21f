"""Models that the user passes as objects."""

import copy
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from transformers import Pipeline, PreTrainedConfig

from hf_margctrl.data.modalities import MODALITIES
from hf_margctrl.errors import InputError
from hf_margctrl.files import scratch_folder, write_text
from hf_margctrl.models.adapters import merged
from hf_margctrl.models.kernels import drop_kernels
from hf_margctrl.models.loading import load_processor
from hf_margctrl.models.pooling import POOLING_CONFIG
from hf_margctrl.models.pretrained import kind_of, optional_file
from hf_margctrl.models.saving import save_classifier


def copy_of_given(model: Any, processor: Any, trust_remote_code: bool = False) -> tuple[Any, Any]:
    """A model or a pipeline as `load_model` and `load_processor` would give it: merged, in float32, for evaluation."""
    if isinstance(model, Pipeline):
        model, processor = model.model, processor or model.tokenizer or model.image_processor or model.feature_extractor
    if not isinstance(getattr(model, "config", None), PreTrainedConfig) or hasattr(model, "encode"):
        raise InputError(f"{type(model).__name__} is no transformers classifier. Audit its `predict`, or use `train`.")
    model = copy.deepcopy(model)
    drop_kernels(model)
    model = merged(model).float().eval()
    modality = MODALITIES[kind_of(model.config)]
    if processor is not None:
        return model, copy.deepcopy(processor)
    if not modality.auto_class:
        return model, modality.read_processor("", model.config, False) if modality.encoded_as else None
    if not model.name_or_path and model.config.model_type != "timm_wrapper":
        raise InputError("Give the model's tokenizer, image processor or feature extractor as processing_class.")
    return model, load_processor(model.name_or_path, model, trust_remote_code=trust_remote_code)


@contextmanager
def saved_copy(model: Any, processor: Any) -> Iterator[str]:
    """A folder from which the object loads as any backbone does, with a head of another size."""
    is_sentence_transformer = hasattr(model, "encode")
    plain, processor = (model[0].auto_model, None) if is_sentence_transformer else copy_of_given(model, processor)
    (folder := scratch_folder() / name_of(plain)).mkdir()
    try:
        if is_sentence_transformer:
            model.save_pretrained(str(folder), create_model_card=False)
        else:
            save_classifier(plain, processor, folder)
            with suppress(InputError):  # where it came from may be gone
                if plain.name_or_path and (pooling := optional_file(plain.name_or_path, POOLING_CONFIG, None)):
                    write_text(folder / POOLING_CONFIG, Path(pooling).read_text(encoding="utf-8"))
        yield str(folder)
    finally:
        shutil.rmtree(folder.parent, ignore_errors=True)


def name_of(model: Any) -> str:
    """Never its Hub id: an object's weights may have changed since they were loaded."""
    return Path(model.name_or_path).name or type(model).__name__
