"""Sounds, held in a table or named by their paths. They are heard in mono, at the model's own rate."""

import io
import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from hf_margctrl.data.modalities.audio_files import File, read_sound, seconds_of
from hf_margctrl.data.modalities.base import Example
from hf_margctrl.data.modalities.paths import names_files
from hf_margctrl.data.modalities.stored_files import StoredFiles, contents_and_paths
from hf_margctrl.data.values import Column
from hf_margctrl.errors import InputError

MOST_SECONDS = 30  # for a new model, without --max_length
LONGEST_SECONDS = 86_400  # for a given one, which is to say whole
QUIETEST = 1e-4  # of full scale: three steps of 16-bit sound
FRAMES_AT_ONCE = 1 << 20
# How libsndfile logs a header that promises more sound than there is. A stream's header promises about 2 or 4 GB.
CUT_OFF = re.compile(r"(?:data|SSND) : (\d+) \(should be (\d+)\)")
STREAMED = 0x7FFF0000
EXAMPLE_SECONDS, USUAL_RATE = 10, 16_000
# A new head reads the mean of all layers, since the last is often tuned to another task. Masking fails on short clips.
FOR_A_NEW_HEAD = {"use_weighted_layer_sum": True, "layerdrop": 0.0, "encoder_layerdrop": 0.0, "mask_time_prob": 0.0}


class Sounds(StoredFiles):
    name = "audio"
    noun = "sound"
    pipeline_tag = "audio-classification"
    columns = ("audio",)
    usual_columns = ("audio", "audio_path", "sound", "wav")
    flag = "--audio_column"
    suffixes = (".wav", ".flac", ".mp3", ".ogg", ".opus", ".aif", ".aiff", ".m4a")  # M4A is listed as unreadable
    default_model = "openai/whisper-base"
    auto_class = "AutoModelForAudioClassification"
    regime = "text"
    default_max_length = MOST_SECONDS
    caches_activations = False

    def is_own(self, column: Column) -> bool:
        contents, paths = contents_and_paths(column, self.name)
        first = next(filter(None, contents[:10].to_pylist()), None)
        return names_files(paths, self.suffixes) or (first is not None and _is_sound(first))

    def fault(self, content: bytes) -> str | None:
        import soundfile

        n_frames, low, high = 0, np.inf, -np.inf
        try:
            with soundfile.SoundFile(io.BytesIO(content)) as file:
                while len(block := file.read(FRAMES_AT_ONCE, "float32", always_2d=True).mean(axis=1)):
                    n_frames, low, high = n_frames + len(block), block.min(initial=low), block.max(initial=high)
                # An MP3 that does not state its length gets an estimate, which may be off.
                is_estimate = file.format == "MP3" and not re.search(b"Xing|Info", content[:FRAMES_AT_ONCE])
                promised = [(int(promise), int(has)) for promise, has in CUT_OFF.findall(file.extra_info)]
                if (n_frames < file.frames and not is_estimate) or any(
                    has < promise < STREAMED for promise, has in promised
                ):
                    return "the file is cut off"
        except soundfile.LibsndfileError as error:
            return f"it is cut off, damaged, or no WAV, FLAC, MP3 or Ogg file ({error.error_string.rstrip('.')})"
        if n_frames and not np.isfinite(high - low):
            return "it holds values that are not numbers"
        return "it is silent" if high - low < 2 * QUIETEST else None

    def opened(self, file: File) -> dict[str, Any]:
        return {"array": read_sound(file, USUAL_RATE, LONGEST_SECONDS), "sampling_rate": USUAL_RATE}

    def example(self, row: Mapping[str, Any]) -> Example | None:
        import soundfile

        try:
            wave = read_sound(row["audio"], USUAL_RATE, EXAMPLE_SECONDS)
        except InputError:  # a file that went missing must not cost a finished run its results
            return None
        soundfile.write(encoded := io.BytesIO(), wave, USUAL_RATE, format="MP3")
        return Example(sound=encoded.getvalue())

    def batches(self, split: Any, processor: Any, max_length: int | None) -> Any:
        from hf_margctrl.data.modalities.audio_batches import SoundInputs

        return SoundInputs(split, processor, max_length or getattr(processor, "chunk_length", None) or LONGEST_SECONDS)

    def is_read_by(self, config: Any) -> bool:
        from transformers import MODEL_FOR_AUDIO_CLASSIFICATION_MAPPING as CLASSIFIERS

        return type(config) in CLASSIFIERS or self.auto_class in (getattr(config, "auto_map", None) or {})

    def read_processor(self, name: str, config: Any, trust_remote_code: bool, **options: Any) -> Any:
        from transformers import AutoFeatureExtractor

        return AutoFeatureExtractor.from_pretrained(name, trust_remote_code=trust_remote_code, **options)

    def fit(self, config: Any, processor: Any, image_size: int | None) -> Any:
        if not any(name.endswith("Classification") for name in config.architectures or []):
            changes = FOR_A_NEW_HEAD | {"classifier_proj_size": config.hidden_size}  # which then loses nothing
            config.update({name: value for name, value in changes.items() if hasattr(config, name)})
        return processor

    def fit_length(self, config: Any, processor: Any, train: Any, max_length: int | None) -> None:
        """Whisper pads every clip to its window, so that is cut to the data. Its positions are fixed sinusoids."""
        if config.model_type == "whisper":
            files = train.select_columns("audio").with_format("arrow").iter(256)
            seconds = max_length or math.ceil(
                max(seconds_of(sound) for part in files for sound in part["audio"].to_pylist())
            )
            seconds = min(seconds, processor.chunk_length)
            config.max_source_positions = config.max_source_positions * seconds // processor.chunk_length
            processor.chunk_length, processor.n_samples = seconds, seconds * processor.sampling_rate
            processor.nb_max_frames = processor.n_samples // processor.hop_length


def _is_sound(content: bytes) -> bool:
    import soundfile

    try:
        return soundfile.info(io.BytesIO(content)).frames > 0
    except soundfile.LibsndfileError:
        return False
