import sys

import datasets
import numpy as np
import pytest
import torch

from hf_margctrl.data.modalities.video_batches import ClipProcessor, VideoInputs
from hf_margctrl.errors import InputError
from tests.data.rebias_samples import write_kinetics, write_video
from tests.data.samples import classes, load, sizes, write_csv

PROCESSOR = ClipProcessor(size=8, num_frames=3, frame_stride=2, test_clips=2)


def frame_numbers(pixel_values):
    """Frame i of a counting video has the grey level 6 i."""
    return ((pixel_values.mean(dim=(2, 4, 5)) + 1) * 127.5 / 6).round().long().tolist()


@pytest.fixture
def paths(tmp_path):
    return [str(write_video(tmp_path / f"{n_frames}.mp4", 6 * np.arange(n_frames))) for n_frames in (40, 12, 3)]


def inputs_of(paths):
    return VideoInputs(datasets.Dataset.from_dict({"video": paths}), PROCESSOR)


def test_evaluation_takes_evenly_spaced_clips_and_a_short_video_repeats_its_last_frame(paths):
    pixels = PROCESSOR(paths)["pixel_values"]
    assert pixels.shape == (3, 2, 3, 3, 8, 8)
    assert frame_numbers(pixels) == [[[12, 14, 16], [22, 24, 26]], [[2, 4, 6], [6, 8, 10]], [[0, 2, 2], [0, 2, 2]]]
    inputs = inputs_of(paths)
    inputs.cache(torch.device("cpu"))
    torch.testing.assert_close(inputs.finish(inputs.fetch(np.arange(3)), None)["pixel_values"], pixels)


@pytest.mark.parametrize("augment", [False, True])
def test_training_takes_one_clip_from_anywhere_and_repeats_it_for_the_same_noise(paths, augment):
    inputs = inputs_of(paths)
    inputs.augment, batch = augment, inputs.fetch(np.array([1]))
    clips = [inputs.finish(dict(batch), noise % 40)["pixel_values"] for noise in range(41)]
    assert {tuple(frame_numbers(clip)[0][0]) for clip in clips} == {(0, 2, 4), (2, 4, 6), (4, 6, 8), (6, 8, 10)}
    assert torch.equal(clips[0], clips[40])


def test_class_folders_and_tables_of_videos_are_recognised(tmp_path):
    names = [f"{label}/{number}.mp4" for label in ("run", "sit") for number in range(2)]
    for name in names:
        write_video(tmp_path / "clips" / name, [0])
    table = write_csv(tmp_path / "list.csv", [["clip", "label"], *([f"clips/{name}", name[:3]] for name in names)])
    for dataset in (tmp_path / "clips", table):
        task = load(dataset, for_training=False)
        assert (task.kind, classes(task, "all")) == ("video", ["run", "run", "sit", "sit"])


def test_kinetics_keeps_its_ten_classes_however_they_are_spelled(tmp_path):
    task = load("kinetics10", data_dir=write_kinetics(tmp_path))
    assert sizes(task) == {"train": 6, "validation": 2, "test": 2, "mimetics": 2}
    assert classes(task, "mimetics") == ["driving car", "shooting goal (soccer)"]


def test_a_damaged_or_missing_video_or_a_playlist_is_refused_by_name(tmp_path, paths):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "playlist.mp4").write_text("ffconcat version 1.0\nfile 12.mp4\n")
    for name in ("empty.mp4", "playlist.mp4", "missing.mp4"):
        with pytest.raises(InputError, match=f"Cannot read the video .*{name}"):
            inputs_of([*paths, str(tmp_path / name)])


def test_without_pyav_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(InputError, match=r"hf-margctrl\[video\]"):
        inputs_of(["clip.mp4"])
