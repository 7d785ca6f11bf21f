"""Videos as batches: a stretch of each is decoded to uint8 on the host, and clips are cut from it on the device."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import torch
from transformers import FeatureExtractionMixin

from hf_margctrl.data.batches import Tensors
from hf_margctrl.data.modalities.augmentation import N_CROPS, crop_and_flip
from hf_margctrl.data.modalities.image_batches import ImageInputs
from hf_margctrl.data.modalities.video_files import count_frames, read_frames
from hf_margctrl.data.row_cache import content_key

DECODING_VERSION = 1  # raise it when `ClipProcessor.stretch` would give other pixels
CLIPS_IN_A_STRETCH = 4


class ClipProcessor(FeatureExtractionMixin):
    """A clip is `num_frames` frames, `frame_stride` apart, from the middle stretch of a video, four clips long.

    Training sees one clip at a random place, and evaluation `test_clips` evenly spaced ones.
    """

    def __init__(
        self, size: int = 224, num_frames: int = 8, frame_stride: int = 8, test_clips: int = 10, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.size, self.num_frames, self.frame_stride, self.test_clips = size, num_frames, frame_stride, test_clips

    def __call__(self, paths: str | Path | Sequence[str | Path], return_tensors: str = "pt") -> Tensors:
        """A model's inputs for these video files."""
        names = [str(path) for path in ([paths] if isinstance(paths, str | Path) else paths)]
        counts = np.array([count_frames(name) for name in names])
        stretches = np.stack([self.stretch(name, count) for name, count in zip(names, counts, strict=True)])
        starts = self.test_starts(torch.from_numpy(self.last_starts(counts)))
        return {"pixel_values": self.clips(torch.from_numpy(stretches), starts)}

    def stretch(self, path: str, n_frames: int) -> np.ndarray:
        length = CLIPS_IN_A_STRETCH * self.num_frames
        start = max(0, n_frames - length * self.frame_stride) // 2
        return read_frames(path, int(start), self.frame_stride, length, self.size)

    def last_starts(self, n_frames: np.ndarray) -> np.ndarray:
        """The latest place in each video's stretch at which a clip has no repeated frames."""
        return (-(-n_frames // self.frame_stride) - self.num_frames).clip(0, (CLIPS_IN_A_STRETCH - 1) * self.num_frames)

    def test_starts(self, last_starts: torch.Tensor) -> torch.Tensor:
        shares = (torch.arange(self.test_clips, device=last_starts.device) + 0.5) / self.test_clips
        return (shares * (last_starts[:, None] + 1)).long()

    def clips(self, stretches: torch.Tensor, starts: torch.Tensor) -> torch.Tensor:
        """Videos x clips x RGB x frames x height x width, from -1 to 1."""
        videos, frames = (torch.arange(n, device=starts.device) for n in (len(starts), self.num_frames))
        chosen = stretches[videos[:, None, None], starts[..., None] + frames]
        return chosen.permute(0, 1, 5, 2, 3, 4) / 127.5 - 1


class VideoInputs(ImageInputs):
    """Decodes each batch as it is fetched, until `cache` is called."""

    def __init__(self, split: datasets.Dataset, processor: ClipProcessor) -> None:
        self._paths, self._processor = list(split["video"][:]), processor
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            self._n_frames = np.array(list(pool.map(count_frames, self._paths)))
        self._last_starts = torch.from_numpy(processor.last_starts(self._n_frames))

    def finish(self, batch: Tensors, noise: int | None) -> Tensors:
        positions = batch.pop("positions")
        stretches = batch.pop("pixels") if self._resident is None else self._resident[positions]
        self._last_starts = self._last_starts.to(positions.device)
        if noise is None:
            starts = self._processor.test_starts(self._last_starts[positions])
        else:
            offset, stride = np.random.default_rng([noise, 1]).integers(1, N_CROPS, size=2).tolist()
            starts = ((positions * stride + offset) % N_CROPS % (self._last_starts[positions] + 1))[:, None]
        clips = self._processor.clips(stretches, starts)
        if self.augment and noise is not None:  # every frame of a clip gets the same crop
            clips = crop_and_flip(clips.flatten(1, 3), positions, noise).view(clips.shape)
        return batch | {"pixel_values": clips}

    def content_keys(self) -> list[bytes]:
        return [content_key(Path(path).read_bytes()) for path in self._paths]

    def recipe(self) -> Any:
        return ["video", DECODING_VERSION, self._processor.to_dict()]

    def _decode(self, positions: np.ndarray) -> np.ndarray:
        return np.stack([self._processor.stretch(self._paths[row], self._n_frames[row]) for row in positions])
