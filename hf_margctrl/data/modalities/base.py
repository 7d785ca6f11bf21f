"""What every kind of input answers. The defaults suit a kind that needs no checking and has no pretrained models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from hf_margctrl.data.hashes import hashes_of_texts
from hf_margctrl.data.source import Source
from hf_margctrl.data.values import Column
from hf_margctrl.methods.declaration import Regime
from hf_margctrl.settings.data import DataSettings

if TYPE_CHECKING:
    from hf_margctrl.data.batches import Inputs

Columns = dict[str, Column]
Folders = Sequence[tuple[int, Path]]  # how many rows, in turn, have their relative paths start at each folder

MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


@dataclass(frozen=True, kw_only=True)
class Example:
    text: str | None = None
    thumbnail: bytes | None = None  # a small JPEG
    sound: bytes | None = None  # a short MP3


class Modality:
    name: str
    pipeline_tag: str
    columns: tuple[str, ...] = ()  # the inputs' names in a Task; all but the first are optional
    flag: str | None = None  # that names the input columns
    suffixes: tuple[str, ...] = ()  # of its files
    default_model: str = ""
    concept_model: str = ""  # compares such input with descriptions in words
    biased_models: tuple[str, ...] = ()  # the last is the usual one
    auto_class: str | None = None  # of transformers, for its pretrained classifiers
    regime: Regime = "image"  # whose presets fine-tune them
    default_max_length: int | None = None  # for a new model; None where rows are not cut to a length
    encoded_as: str | None = None  # the kind that it becomes, whose small networks then read it
    caches_activations: bool = True  # under --train_layers
    keeps_a_gpu_busy: bool = True  # so that lower precision pays
    has_clusters: bool = True  # among a model's features, that an audit searches
    has_fixed_image_shape: bool = False  # so that channels-last, tuned kernels and compiling pay

    def find(self, sample: Columns) -> list[str]:
        """The columns that evidently hold such input, judged by their first rows."""
        return []

    def find_likely(self, sample: Columns) -> list[str]:
        """A weaker guess, for when no kind finds any."""
        return []

    def read(self, table: pa.Table, names: list[str], folders: Folders) -> tuple[Columns, np.ndarray]:
        """The columns `names` in the form that a Task promises, and which rows have no input."""
        raise NotImplementedError

    def unusable(self, table: pa.Table, inputs: Columns) -> dict[str, np.ndarray]:
        """By reason, further rows that can neither teach nor test. `inputs` is what `read` gave."""
        return {}

    def as_given(self, table: pa.Table, names: list[str], inputs: Columns, source: Source) -> pa.Table:
        """The user's own table, made usable away from its source. `inputs` is what `read` gave."""
        return table

    def hashes(self, column: Column) -> np.ndarray:
        """Equal where the cells of one of its `columns` are. Files that are checked have theirs from `check`."""
        return hashes_of_texts(column)

    def check(
        self, inputs: Columns, rows: np.ndarray, source: Source, skip: bool | None
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Where inputs can be damaged: a hash of each, and which are unreadable. Unless `skip`, those are refused."""
        return None

    def suited_to(
        self, inputs: Columns, rows: np.ndarray, hashes: np.ndarray, settings: DataSettings
    ) -> tuple["Modality", list[str]]:
        """This kind with any rule that these checked files need, and notes on it."""
        return self, []

    def in_usual_form(self, table: pa.Table) -> pa.Table:
        """Some rows, for code that opens their files without knowing of that rule."""
        return table

    def features(self) -> dict[str, Any]:
        """The `datasets` features that the inputs' Arrow types do not imply."""
        return {}

    def example(self, row: Mapping[str, Any]) -> Example | None:
        """How a report shows a row, given by its `columns`."""
        return None

    def opened(self, file: Mapping[str, Any]) -> Any:
        """One row's file, as a user's function is given it."""
        raise NotImplementedError

    def batches(self, split: Any, processor: Any, max_length: int | None) -> "Inputs":
        """The `columns` of a `datasets.Dataset` as a model's inputs. A kind with none gets the user's own table."""
        raise NotImplementedError

    def is_read_by(self, config: Any) -> bool:
        """Whether a pretrained model's config says that it classifies such input."""
        return False

    def read_processor(self, name: str, config: Any, trust_remote_code: bool, **options: Any) -> Any:
        return None

    def fit(self, config: Any, processor: Any, image_size: int | None) -> Any:
        """Change a pretrained model's config for a new task, and return the processor to go with it."""
        return processor

    def fit_length(self, config: Any, processor: Any, train: Any, max_length: int | None) -> None:
        """Change a pretrained model that pads every row to one length, to suit the training split."""

    def adapt_processor(self, processor: Any, max_length: int | None) -> None:
        """Have the processor itself cut or scale rows, so that a saved model goes on reading them as training did."""

    def is_read_as_stock(self, splits: Mapping[str, Any], processor: Any) -> bool:
        """Whether transformers' `pipeline()` makes the same inputs of the scored rows."""
        return False
