"""The named benchmarks. A new one is a function that returns a Source, and one entry here."""

import pkgutil
from dataclasses import dataclass

from hf_margctrl.data.read.source import Source
from hf_margctrl.settings.data import DataSettings

DEFAULT_BENCHMARK = "linear"
IMAGE_MODEL = "timm/resnet50.a1_in1k"
TEXT_MODEL = "google-bert/bert-base-uncased"


@dataclass(frozen=True)
class Benchmark:
    """`loader` is `module:function` in this package, imported late. Splits beyond the usual three are evaluated too."""

    loader: str
    default_model: str

    def load(self, settings: DataSettings) -> Source:
        source: Source = pkgutil.resolve_name(f"{__name__}.{self.loader}")(settings)
        source.is_benchmark = True
        return source


BENCHMARKS = {
    "linear": Benchmark("linear:load", "linear"),
    "waterbirds": Benchmark("waterbirds:load", IMAGE_MODEL),
    "celeba": Benchmark("celeba:load", IMAGE_MODEL),
    "civilcomments": Benchmark("civilcomments:load", TEXT_MODEL),
    "multinli": Benchmark("multinli:load", TEXT_MODEL),
    "hatexplain": Benchmark("hatexplain:load", "sentence-transformers/all-MiniLM-L6-v2"),
    "biased-mnist": Benchmark("biased_mnist:load", "convnet"),
    "imagenet9": Benchmark("imagenet9:load", "resnet18-scratch"),
    "kinetics10": Benchmark("kinetics10:load", "resnet3d"),
}
