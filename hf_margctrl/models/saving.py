"""Writing a trained model into a run's folder."""

from pathlib import Path
from typing import Any

from hf_margctrl.files import give_usual_permissions
from hf_margctrl.models.adapters import is_adapter

# An adapter's label names and image size. Called config.json, it would stop transformers from loading the adapter.
ADAPTER_BASE_CONFIG = "classifier_config.json"


def save_classifier(model: Any, processor: Any, folder: Path) -> list[str]:
    """Save a whole model or an adapter into an empty folder, and return the names of the files."""
    for weight in model.parameters():
        weight.data = weight.data.contiguous()  # safetensors refuses channels-last
    if (pixel_range := getattr(processor, "pixel_range", None)) and model.config.model_type == "timm_wrapper":
        model.config.pixel_range = pixel_range
    if is_adapter(model):
        model.save_pretrained(folder, save_embedding_layers=False)
        (folder / "README.md").unlink(missing_ok=True)
        model.config.to_json_file(folder / ADAPTER_BASE_CONFIG)
    else:
        model.save_pretrained(folder)
    # timm's processor is part of the model's config.
    if processor is not None and model.config.model_type != "timm_wrapper":
        processor.save_pretrained(folder)
    give_usual_permissions(folder)
    return sorted(path.name for path in folder.iterdir() if path.is_file())
