"""A 3D ResNet for clips. With temporal kernels of 1 it is a 2D network run on each frame, and cannot see motion."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedConfig

from hf_margctrl.models.pooled import PooledClassifier, ResidualBlock


class VideoResNetConfig(PreTrainedConfig):
    model_type = "hf_margctrl_video_resnet"

    def __init__(
        self,
        temporal_kernel_size: int = 3,
        channels: Sequence[int] = (32, 64, 128, 256),
        blocks_per_stage: int = 2,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.temporal_kernel_size, self.channels = temporal_kernel_size, list(channels)
        self.blocks_per_stage = blocks_per_stage


def _normalised(n_in: int, n_out: int, frames: int, side: int, stride: int = 1) -> nn.Sequential:
    """Time is never strided, so every frame keeps its own feature map."""
    padding = (frames // 2, side // 2, side // 2)
    convolution = nn.Conv3d(n_in, n_out, (frames, side, side), (1, stride, stride), padding, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm3d(n_out))


def _block(n_in: int, n_out: int, frames: int, stride: int = 1) -> ResidualBlock:
    layers = _normalised(n_in, n_out, frames, 3, stride), _normalised(n_out, n_out, 1, 3)
    return ResidualBlock(*layers, None if n_in == n_out and stride == 1 else _normalised(n_in, n_out, 1, 1, stride))


class VideoResNetClassifier(PooledClassifier):
    """Takes videos x clips x channels x frames x height x width, and averages each video's clips."""

    config_class = VideoResNetConfig

    def __init__(self, config: VideoResNetConfig) -> None:
        frames, stem = config.temporal_kernel_size, config.channels[0]
        body = [_normalised(3, stem, frames, 7, 2), nn.ReLU(), nn.MaxPool3d((1, 3, 3), (1, 2, 2), (0, 1, 1))]
        for stage, (n_in, n_out) in enumerate(pairwise([stem, *config.channels])):
            body.append(_block(n_in, n_out, frames, 1 if stage == 0 else 2))
            body += [_block(n_out, n_out, frames) for _ in range(config.blocks_per_stage - 1)]
        super().__init__(config, body, config.channels[-1])

    def features(self, pixel_values: torch.Tensor) -> torch.Tensor:
        # One clip at a time, so that scoring many clips needs no more memory for feature maps than training does.
        of_clip = super().features
        return torch.stack([of_clip(clip) for clip in pixel_values.unbind(dim=1)]).mean(dim=0)
