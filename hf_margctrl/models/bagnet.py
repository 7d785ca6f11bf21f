"""BagNet-18 (after Brendel and Bethge 2019): a ResNet-18 that sees patches of 5x5 pixels, so texture but no shape."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from torch import nn
from transformers import PreTrainedConfig

from hf_margctrl.models.pooled import PooledClassifier, ResidualBlock


class BagNetConfig(PreTrainedConfig):
    model_type = "hf_margctrl_bagnet"

    def __init__(self, channels: Sequence[int] = (64, 128, 256, 512), num_channels: int = 3, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.channels, self.num_channels = list(channels), num_channels


def _normalised(n_in: int, n_out: int, kernel_size: int = 1, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(n_in, n_out, kernel_size, stride, bias=False), nn.BatchNorm2d(n_out))


def _block(n_in: int, n_out: int, kernel_size: int = 1, stride: int = 1) -> ResidualBlock:
    layers = _normalised(n_in, n_out, kernel_size, stride), _normalised(n_out, n_out)
    return ResidualBlock(*layers, None if n_in == n_out and stride == 1 else _normalised(n_in, n_out, stride=stride))


class BagNetClassifier(PooledClassifier):
    config_class = BagNetConfig

    def __init__(self, config: BagNetConfig) -> None:
        stem = config.channels[0]
        body = [nn.Conv2d(config.num_channels, stem, 1, bias=False), _normalised(stem, stem, 3), nn.ReLU(inplace=True)]
        for stage, (n_in, n_out) in enumerate(pairwise([stem, *config.channels])):
            stride = 1 if stage == len(config.channels) - 1 else 2
            body += [_block(n_in, n_out, 3 if stage == 0 else 1, stride), _block(n_out, n_out)]
        super().__init__(config, body, config.channels[-1])
