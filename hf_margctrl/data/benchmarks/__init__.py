"""The named benchmarks. A new one is a module whose `load` returns a Source, and one entry here."""

import importlib
from dataclasses import dataclass

from hf_margctrl.data.benchmarks.shared import Request
from hf_margctrl.data.modalities import MODALITIES
from hf_margctrl.data.source import Source

DEFAULT_BENCHMARK = "linear"
IMAGE_MODEL = "timm/resnet50.a1_in1k"
TEXT_MODEL = "google-bert/bert-base-uncased"


@dataclass(frozen=True)
class Benchmark:
    """Unless its loader says otherwise, its columns are named as in a Task. Any further splits are evaluated too."""

    kind: str
    default_model: str
    is_derived: bool = False  # from a Hub dataset, whose own task is another

    def load(self, request: Request) -> Source:
        """The keyword-only arguments of the module's `load` are the options of `--dataset_config`."""
        name = request.dataset.lower()
        load = importlib.import_module(f"{__name__}.{name.replace('-', '_')}").load
        source: Source = load(request, **request.options(load.__kwdefaults__ or {}))
        source.name, source.kind, source.default_model = name, self.kind, self.default_model
        source.input_columns = source.input_columns or [MODALITIES[self.kind].columns[0]]
        source.label_column = source.label_column or "label"
        return source


BENCHMARKS = {
    "linear": Benchmark("vector", "linear"),
    "waterbirds": Benchmark("image", IMAGE_MODEL),
    "celeba": Benchmark("image", IMAGE_MODEL),
    "civilcomments": Benchmark("text", TEXT_MODEL),
    "multinli": Benchmark("text", TEXT_MODEL),
    "hatexplain": Benchmark("text", "sentence-transformers/all-MiniLM-L6-v2"),
    "biased-mnist": Benchmark("image", "convnet", is_derived=True),
    "imagenet9": Benchmark("image", "resnet18-scratch", is_derived=True),
    "kinetics10": Benchmark("video", "resnet3d"),
}
