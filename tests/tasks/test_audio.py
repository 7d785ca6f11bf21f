"""Sounds: files of every kind, frozen and fine-tuned models, and the report."""

import base64
import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
import transformers
from datasets import Audio, Dataset

import hf_margctrl as mc
from hf_margctrl.cli import main
from hf_margctrl.data.loading import load_task
from hf_margctrl.data.modalities.audio_files import read_sound
from tests.tiny import PITCHES, save_audio_backbone, tone, write_tones


@pytest.mark.parametrize(("suffix", "rate", "channels"), [("wav", 8000, 1), ("flac", 44_100, 2), ("mp3", 48_000, 2)])
def test_any_rate_and_format_is_heard_as_the_same_tone(suffix, rate, channels):
    soundfile.write(f"a.{suffix}", np.column_stack([tone(440, rate)] * channels), rate)
    heard = read_sound({"bytes": None, "path": f"a.{suffix}"}, 16_000, 30)
    np.testing.assert_allclose(heard[500:7500], tone(440)[500:7500], atol=0.05)


@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3"])
def test_silent_and_cut_off_files_are_named_before_any_model_is_read(capsys, suffix):
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 32_000)
    soundfile.write(cut := Path(write_tones(), f"low/cut.{suffix}"), noise, 16_000)
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size // 2])
    soundfile.write(f"tones/low/quiet.{suffix}", np.zeros(8000), 16_000)
    assert main(["train", "--dataset", "tones", "--model", "no/such"]) == 2
    message = capsys.readouterr().err
    assert "2 of 32 sounds" in message and f"quiet.{suffix}: it is silent" in message
    assert re.search(rf"cut\.{suffix}: .*cut off", message)
    assert load_task("tones", skip_unreadable=True).skipped_rows == {"unreadable audio": 2}


def test_a_table_may_name_sounds_or_hold_them():
    paths = sorted(map(str, Path(write_tones()).glob("*/*")))
    rows = pd.DataFrame({"clip": paths, "label": [Path(path).parent.name for path in paths]})
    held = rows.assign(clip=[{"bytes": Path(path).read_bytes(), "path": None} for path in paths])
    for data in (rows, held, Dataset.from_pandas(held).cast_column("clip", Audio(decode=False))):
        assert load_task(data).kind == "audio"


@pytest.mark.parametrize(
    ("kind", "flags"),
    [
        ("wav2vec2", {"freeze_backbone": True, "max_steps": 60}),
        ("wav2vec2", {"train_layers": 1, "max_steps": 2}),
        ("whisper", {"max_steps": 2}),
        ("whisper", {"lora": True, "max_steps": 2}),
    ],
)
def test_the_saved_model_gives_the_runs_scores_in_a_pipeline(kind, flags):
    run = mc.train(
        write_tones(), model=save_audio_backbone(kind, kind), loss="sd", output_dir="run", disable_tqdm=True, **flags
    )
    assert run.splits["test"].accuracy == 1 and not run.record.shortcuts.failed
    stored = pd.read_parquet("run/predictions.parquet").set_index("row_id")["logits"]
    row_id = max(stored.index, key=lambda name: soundfile.info(f"tones/{name}").duration)
    scores = pipeline_scores("run", read_sound({"bytes": None, "path": f"tones/{row_id}"}, 16_000, 30))
    np.testing.assert_allclose(scores, torch.tensor(stored[row_id]).softmax(0), atol=5e-3)
    np.testing.assert_allclose(scores, run.predict([f"tones/{row_id}"]).iloc[0, 1:].astype(float), atol=5e-3)
    if kind == "whisper":
        positions = transformers.WhisperModel.from_pretrained(kind).encoder.embed_positions.weight
        torch.testing.assert_close(run.model.encoder.embed_positions.weight, positions[:50])


def pipeline_scores(folder, wave):
    answer = transformers.pipeline("audio-classification", folder)(wave)
    return [one["score"] for one in sorted(answer, key=lambda one: one["label"])]


def test_the_report_plays_the_mistakes_of_a_function():
    audit = mc.audit(lambda sounds: [[0.9, 0.1] for one in sounds if one["array"].ndim == 1], write_tones())
    page = (audit.folder / "report.html").read_text()
    wave, rate = soundfile.read(io.BytesIO(base64.b64decode(re.findall(r'<audio [^>]*base64,(.*?)"', page)[1])))
    assert "media-src data:" in page and abs(np.abs(np.fft.rfft(wave, rate)).argmax() - PITCHES["low"]) < 20
