"""Images as batches: decoded and resized to uint8 on the host, augmented and normalised on the device."""

from pathlib import Path
from typing import Any

import datasets
import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from hf_margctrl.data.batches import Inputs, Tensors, in_batches, in_threads
from hf_margctrl.data.modalities.augmentation import crop_and_flip
from hf_margctrl.data.modalities.bitmaps import read_bitmaps
from hf_margctrl.data.modalities.decoding import open_image
from hf_margctrl.data.modalities.deep_pixels import PixelRange
from hf_margctrl.data.row_cache import CachedRows, cached_rows, content_key
from hf_margctrl.errors import InputError

DECODING_VERSION = 1  # raise it when `open_image` or `resize` would give other pixels
GPU_SHARE_FOR_IMAGES = 0.25
UPLOAD_ROWS = 1024
ROWS_COMPARED = 8
SMALL_SIDE = 160


class ImagePreprocessing:
    """A model's own image processor, cut in two: its resizing, and the scale and shift that it gives each channel."""

    def __init__(self, processor: Any, pixel_range: PixelRange | None = None) -> None:
        self._processor, self._pixel_range = processor, pixel_range
        black, white = (self._reference(Image.new("RGB", (64, 64), (level,) * 3)) for level in (0, 255))
        if black.ndim != 3 or black.shape != self._reference(Image.new("RGB", (96, 64))).shape:
            raise InputError("This model's image processor gives images of varying size. Set --image_size.")
        self.shape = tuple(black.shape)
        self.shift = black[:, self.shape[1] // 2, self.shape[2] // 2].reshape(-1, 1, 1)
        self.scale = (white[:, self.shape[1] // 2, self.shape[2] // 2].reshape(-1, 1, 1) - self.shift) / 255

    def _reference(self, image: Image.Image) -> torch.Tensor:
        if len(getattr(self._processor, "image_mean", None) or "RGB") == 1:
            image = image.convert("L")
        return self._processor(image, return_tensors="pt")["pixel_values"][0]

    def decode(self, file: bytes | str) -> np.ndarray:
        return self.resize(open_image(file, self._pixel_range))

    def resize(self, image: Image.Image) -> np.ndarray:
        """Height x width x channels. Undoing the scale and shift works alike for every processor."""
        pixels = (self._reference(image) - self.shift) / self.scale
        return pixels.round_().clamp_(0, 255).to(torch.uint8).permute(1, 2, 0).numpy()

    def recipe(self) -> Any:
        return [DECODING_VERSION, type(self._processor).__name__, self._processor.to_dict(), *(self._pixel_range or ())]


class ImageInputs(Inputs):
    """Decodes each batch as it is fetched, until `cache` is called."""

    augment = False
    needs_loader_processes = True
    _keys: list[bytes] | None = None
    _cached: CachedRows | None = None
    _resident: torch.Tensor | None = None

    def __init__(self, split: datasets.Dataset, preprocessing: ImagePreprocessing) -> None:
        self._files = split.select_columns("image").cast_column("image", datasets.Image(decode=False))
        self._preprocessing, self.is_small = preprocessing, max(preprocessing.shape) <= SMALL_SIDE
        self._scale, self._shift = preprocessing.scale, preprocessing.shift

    def __getstate__(self) -> dict[str, Any]:
        """A spawned loader process only fetches, and on Windows cannot be sent a device's tensors."""
        on_the_host = {
            name: value.cpu() for name, value in vars(self).items() if name != "_resident" and torch.is_tensor(value)
        }
        return vars(self) | on_the_host | {"_resident": None if self._resident is None else torch.empty(0)}

    def cache(self, device: torch.device) -> None:
        """Decode every image once, to disk, and keep the result on a GPU that has room for it."""
        self._cached = cached_rows(
            "images", self.recipe(), self.content_keys(), lambda rows: in_threads(self._decode, in_batches(rows, 16))
        )
        shape = self._cached.shape
        if device.type == "cuda" and np.prod(shape) < GPU_SHARE_FOR_IMAGES * torch.cuda.mem_get_info(device)[0]:
            self._resident = torch.empty(shape, dtype=torch.uint8, device=device)
            for start in range(0, shape[0], UPLOAD_ROWS):
                rows = np.arange(start, min(start + UPLOAD_ROWS, shape[0]))
                self._resident[start : start + UPLOAD_ROWS] = torch.from_numpy(self._cached[rows])
            self.needs_loader_processes = False

    def fetch(self, positions: np.ndarray) -> Tensors:
        batch = {"positions": torch.from_numpy(positions)}
        if self._resident is None:
            pixels = self._decode(positions) if self._cached is None else self._cached[positions]
            batch["pixels"] = torch.from_numpy(pixels)
        return batch

    def finish(self, batch: Tensors, noise: int | None) -> Tensors:
        positions = batch.pop("positions")
        pixels = batch.pop("pixels") if self._resident is None else self._resident[positions]
        images = pixels.permute(0, 3, 1, 2).float()
        if self.augment and noise is not None:
            images = crop_and_flip(images, positions, noise)
        self._scale, self._shift = self._scale.to(images.device), self._shift.to(images.device)
        normalised = torch.addcmul(self._shift, images, self._scale)
        return batch | {"pixel_values": normalised.contiguous(memory_format=torch.channels_last)}

    def content_keys(self) -> list[bytes]:
        # Kept, because it reads every file, and both a run's identity and its cache ask for it.
        if self._keys is None:
            batches = self._files.with_format("arrow").iter(256)
            files = (file for batch in batches for file in batch["image"].to_pylist())
            self._keys = [content_key(file["bytes"] or Path(file["path"]).read_bytes()) for file in files]
        return self._keys

    def recipe(self) -> Any:
        return self._preprocessing.recipe()

    def _decode(self, positions: np.ndarray) -> np.ndarray:
        files = self._files[positions.tolist()]["image"]
        return np.stack([self._preprocessing.decode(file["bytes"] or file["path"]) for file in files])


class BitmapInputs(ImageInputs):
    """Images that need no decoding, and were resized all at once."""

    needs_loader_processes = False

    def __init__(self, split: datasets.Dataset, preprocessing: ImagePreprocessing, files: np.ndarray, resized: Any):
        super().__init__(split, preprocessing)
        self._contents, self._pixels = files, resized

    def cache(self, device: torch.device) -> None:
        if device.type == "cuda" and self._pixels.size < GPU_SHARE_FOR_IMAGES * torch.cuda.mem_get_info(device)[0]:
            self._resident = torch.from_numpy(self._pixels).to(device)

    def content_keys(self) -> list[bytes]:
        return [content_key(file.data) for file in self._contents]

    def _decode(self, positions: np.ndarray) -> np.ndarray:
        return self._pixels[positions]


def image_inputs(split: datasets.Dataset, preprocessing: ImagePreprocessing) -> ImageInputs:
    """`BitmapInputs` for bitmaps of one size that the model's processor merely shrinks, or leaves as they are."""
    found = read_bitmaps(split)
    channels, *sides = preprocessing.shape
    if found is None or channels != 3 or np.prod(sides) > np.prod(found[1].shape[1:3]):
        return ImageInputs(split, preprocessing)
    files, pixels = found
    images = torch.from_numpy(pixels.copy()).permute(0, 3, 1, 2)
    resized = F.interpolate(images, sides, mode="bilinear", antialias=True).permute(0, 2, 3, 1).contiguous().numpy()
    for row in np.linspace(0, len(pixels) - 1, ROWS_COMPARED, dtype=int):
        if not np.allclose(resized[row], preprocessing.resize(Image.fromarray(pixels[row])), rtol=0, atol=1):
            return ImageInputs(split, preprocessing)
    return BitmapInputs(split, preprocessing, files, resized)
