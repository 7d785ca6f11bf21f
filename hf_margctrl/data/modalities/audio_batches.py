"""Sounds as a model's inputs."""

from functools import cached_property
from typing import Any

import numpy as np

from hf_margctrl.data.batches import Inputs, Tensors
from hf_margctrl.data.modalities.audio_files import File, content_of, read_sound, seconds_of
from hf_margctrl.data.row_cache import content_key

FEWEST_SECONDS = 0.1  # a shorter clip would not fill the first convolutions


class SoundInputs(Inputs):
    def __init__(self, split: Any, processor: Any, most_seconds: int) -> None:
        self._files = split.select_columns("audio").with_format("arrow")
        self._processor, self._most_seconds, self._rate = processor, most_seconds, processor.sampling_rate
        short, long = (self._extracted([np.linspace(-1, 1, self._rate // part)]) for part in (4, 2))
        if any(short[name].shape != long[name].shape for name in short):
            self.lengths = np.array([min(seconds_of(self._file(row)), most_seconds) for row in range(len(split))])
            self.is_changed_by_padding = True

    def fetch(self, positions: np.ndarray) -> Tensors:
        waves = [read_sound(self._file(row), self._rate, self._most_seconds) for row in positions]
        waves = [np.pad(wave, (0, max(int(FEWEST_SECONDS * self._rate) - len(wave), 0))) for wave in waves]
        return self._extracted(waves, **({} if self.lengths is None else {"padding": True}))

    def content_keys(self) -> list[bytes]:
        return self._keys

    def recipe(self) -> Any:
        return [self._processor.to_dict() | {"processor_class": None}, self._most_seconds]

    @cached_property
    def _keys(self) -> list[bytes]:
        return [content_key(content_of(self._file(row))) for row in range(len(self._files))]

    def _file(self, row: int) -> File:
        return self._files[int(row)]["audio"][0].as_py()

    def _extracted(self, waves: list[np.ndarray], **options: Any) -> Tensors:
        return dict(self._processor(waves, sampling_rate=self._rate, return_tensors="pt", **options))
