"""The plain network of Biased MNIST. With 1x1 kernels it sees which colours an image has, and no shape."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedConfig

from hf_margctrl.models.fourier_convolution import convolve
from hf_margctrl.models.pooled import PooledClassifier

# Past these, transforming the kernels or the maps costs more than it saves.
FEWEST_ROWS_FOR_FOURIER = 32
LONGEST_SIDE_FOR_FOURIER = 64


class ConvNetConfig(PreTrainedConfig):
    model_type = "hf_margctrl_convnet"

    def __init__(
        self, kernel_size: int = 7, channels: Sequence[int] = (16, 32, 64, 128), num_channels: int = 3, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.kernel_size, self.channels, self.num_channels = kernel_size, list(channels), num_channels


class ConvNetClassifier(PooledClassifier):
    config_class = ConvNetConfig

    def __init__(self, config: ConvNetConfig) -> None:
        body: list[nn.Module] = []
        for n_in, n_out in pairwise([config.num_channels, *config.channels]):
            convolution = nn.Conv2d(n_in, n_out, config.kernel_size, padding=config.kernel_size // 2, bias=False)
            body += [convolution, nn.BatchNorm2d(n_out), nn.ReLU(inplace=True)]
        super().__init__(config, body, config.channels[-1])

    def features(self, pixel_values: torch.Tensor) -> torch.Tensor:
        if not self._gains_from_fourier(pixel_values):
            return super().features(pixel_values)
        maps = pixel_values.permute(2, 3, 1, 0).contiguous()
        for convolution, norm in zip(self.body[::3], self.body[1::3], strict=True):
            maps = convolve(maps, convolution.get_parameter("weight"))
            # BatchNorm pools every axis but the second, so positions and rows may change places.
            maps = norm(maps.flatten(0, 1).unsqueeze(-1)).relu_().view(maps.shape)
        return maps.flatten(0, 1).mean(dim=0).T.contiguous()

    def _gains_from_fourier(self, pixel_values: torch.Tensor) -> bool:
        return (
            pixel_values.is_cpu
            and pixel_values.dtype == torch.float32
            and not torch.is_autocast_enabled("cpu")
            and not torch.compiler.is_compiling()
            and self.config.kernel_size in range(5, min(pixel_values.shape[2:]), 2)
            and len(pixel_values) >= FEWEST_ROWS_FOR_FOURIER
            and max(pixel_values.shape[2:]) <= LONGEST_SIDE_FOR_FOURIER
        )
