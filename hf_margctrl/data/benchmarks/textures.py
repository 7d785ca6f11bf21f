"""Clusters of images by texture: k-means on the Gram matrices of an early layer of a pretrained network."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hf_margctrl.data.modalities.decoding import open_image
from hf_margctrl.data.row_cache import cached_rows, content_key
from hf_margctrl.errors import InputError

N_CLUSTERS, N_CLUSTERINGS = 9, 3
STRIDE = 4  # VGG-16's last layer at this stride is conv3_3
BATCH_ROWS = 8
WEIGHTS_FILE = "model.safetensors"


def texture_clusters(files: Sequence[bytes | str], model_name: str, seed: int) -> np.ndarray:
    """Images x clusterings. `model_name` is a convolutional timm model's Hub id or folder."""
    from sklearn.cluster import MiniBatchKMeans

    network, transform = _early_layers(model_name)
    weights = content_key(b"".join(tensor.numpy().tobytes() for tensor in network.state_dict().values()))
    keys = [content_key(file if isinstance(file, bytes) else Path(file).read_bytes()) for file in files]
    grams = cached_rows(
        "textures", [weights.hex(), str(transform)], keys, lambda rows: _describe(network, transform, files, rows)
    )[np.arange(len(files))].astype(np.float32)
    runs = (
        MiniBatchKMeans(min(N_CLUSTERS, len(files)), random_state=N_CLUSTERINGS * seed + run).fit_predict(grams)
        for run in range(N_CLUSTERINGS)
    )
    return np.column_stack(list(runs))


def gram_vectors(maps: Any) -> Any:
    """Each image's Gram matrix at unit length. It is symmetric, so one triangle is kept, weighted to keep distances."""
    import torch

    flat = maps.flatten(2)
    rows, columns = torch.triu_indices(flat.shape[1], flat.shape[1], device=maps.device)
    return torch.nn.functional.normalize((flat @ flat.mT)[:, rows, columns] * torch.where(rows == columns, 1, 2**0.5))


def _early_layers(name: str) -> tuple[Any, Any]:
    import timm
    from huggingface_hub import hf_hub_download

    try:
        origin = "local-dir" if Path(name).is_dir() else "hf-hub"
        # timm takes this file where there is one, and would otherwise load a pickle.
        Path(Path(name, WEIGHTS_FILE) if origin == "local-dir" else hf_hub_download(name, WEIGHTS_FILE)).stat()
        network = timm.create_model(f"{origin}:{name}", pretrained=True, features_only=True).eval()
        last = max(index for index, stride in enumerate(network.feature_info.reduction()) if stride <= STRIDE)
        network = timm.create_model(f"{origin}:{name}", pretrained=True, features_only=True, out_indices=[last]).eval()
    except Exception as error:  # timm, the Hub's client and its HTTP library each raise types of their own
        raise InputError(
            f"Cannot load {name!r}, which finds the texture clusters ({type(error).__name__}). Name another "
            "convolutional timm model with safetensors weights, as in --dataset_config "
            "texture_model=timm/resnet18.a1_in1k, or go without clusters with texture_model=none."
        ) from error
    return network, timm.data.create_transform(**timm.data.resolve_model_data_config(network))


def _describe(network: Any, transform: Any, files: Sequence[bytes | str], rows: np.ndarray) -> Iterator[np.ndarray]:
    import torch

    device = torch.accelerator.current_accelerator(check_available=True) or "cpu"
    network.to(device)
    for start in range(0, len(rows), BATCH_ROWS):
        images = torch.stack([transform(open_image(files[row])) for row in rows[start : start + BATCH_ROWS]])
        with torch.no_grad():
            vectors = gram_vectors(network(images.to(device))[0])
        yield vectors.half().cpu().numpy()
