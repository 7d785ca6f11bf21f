"""Reading a sound from its file."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hf_margctrl.errors import InputError

File = Mapping[str, Any]  # its `bytes` or its `path`


def content_of(file: File) -> bytes:
    return file["bytes"] or Path(file["path"]).read_bytes()


def seconds_of(file: File) -> float:
    import soundfile

    return float(soundfile.info(io.BytesIO(content_of(file))).duration)


def read_sound(file: File, rate: int, most_seconds: int) -> np.ndarray:
    import soundfile
    import soxr

    try:
        with soundfile.SoundFile(io.BytesIO(content_of(file))) as sound:
            wave = sound.read(min(most_seconds * sound.samplerate, sound.frames), "float32", always_2d=True).mean(
                axis=1
            )
            return wave if sound.samplerate == rate else soxr.resample(wave, sound.samplerate, rate)
    except (OSError, TypeError, soundfile.LibsndfileError) as error:
        raise InputError(f"Cannot read the sound {file['path']} ({error}). Replace or remove it.") from error
