"""A card's YAML metadata, in the forms that the Hub accepts: ids and never paths, strings and never nulls."""

import re
from collections.abc import Mapping
from itertools import chain
from typing import Any

from huggingface_hub import CardData, RepoCard
from yaml import YAMLError

from hf_margctrl.data.benchmarks import BENCHMARKS
from hf_margctrl.data.modalities import MODALITIES
from hf_margctrl.data.prepare.held_apart import SEEN
from hf_margctrl.errors import InputError
from hf_margctrl.methods import METHODS
from hf_margctrl.report.hub.privacy import LOCAL_DATA, dataset_name, made_splits

HUB_ID = re.compile(r"(?:\w[\w.-]*/)?\w[\w.-]*", re.ASCII)

OWN_TAG = "hf-margctrl"
EARLIER_CARD = "\n## The earlier card\n\nThis describes the weights that these replaced.\n"
OTHER_RUNTIMES = re.compile("onnx|openvino|coreml|gguf|tf|jax|rust|transformers.js")
METRIC_NAMES = {
    "worst_group_accuracy": "Worst-group accuracy",
    "accuracy": "Accuracy",
    "label_balanced_accuracy": "Label-balanced accuracy",
    "worst_class_accuracy": "Worst-class accuracy",
}


def card_metadata(results: Mapping[str, Any], model_name: str) -> dict[str, Any]:
    """The metadata of a trained model's card."""
    model, extra = results["model"], results.get("card", {})
    base_model, dataset = _hub_id(model), _dataset_id(results["dataset"])
    tags = [OWN_TAG, "shortcut-learning", results["method"], results.get("loss"), *extra.get("tags", [])]
    scores = index_results(results)
    metadata = {
        "library_name": "peft" if model["mode"] == "adapter" else "transformers",
        "pipeline_tag": model["pipeline_tag"],
        "license": extra.get("license"),
        "language": extra.get("language"),
        "base_model": base_model,
        "base_model_relation": base_model and ("adapter" if model["mode"] == "adapter" else "finetune"),
        "datasets": dataset and [dataset],
        "tags": list(dict.fromkeys(filter(None, tags))),
        "model-index": scores and [{"name": model_name, "results": scores}],
    }
    return {key: value for key, value in metadata.items() if value}


def index_results(results: Mapping[str, Any]) -> list[dict[str, Any]]:
    """One `model-index` result for each split."""
    dataset = results["dataset"]
    name = " ".join(dataset_name(results).split())
    if name == LOCAL_DATA:  # which tells it from other data on the same card
        name += f" ({sum(split['n'] for split in results['splits'].values()):,} rows scored)"
    identity = {"type": _dataset_id(dataset) or _local_id(name.removeprefix("local "))}
    settings = results.get("settings") or {}
    for key, flag in (("config", "dataset_config"), ("revision", "revision")):
        if settings.get(flag):
            identity[key] = str(settings[flag])
    modality = MODALITIES.get(dataset["kind"])
    task = results["model"].get("pipeline_tag") or (modality.pipeline_tag if modality else "other")
    return [
        {
            "task": {"type": task},
            "dataset": {"name": name, **identity, "split": split_title(split_name, dataset)},
            "metrics": [_metric(key, split[key], dataset) for key in METRIC_NAMES if split.get(key) is not None],
        }
        for split_name, split in results["splits"].items()
    ]


def split_title(name: str, dataset: Mapping[str, Any]) -> str:
    """Only a dataset's own split, whole, goes by its name."""
    if name in made_splits(dataset):
        return f"held out from train for {name}"
    return f"unseen part of {name}" if SEEN in dataset.get("skipped_rows", {}) else name


def with_earlier_card(card_text: str, earlier_text: str, repo_id: str) -> str:
    """For a repository that has a card. Its licence and other metadata stay, and so does what a person wrote in it."""
    if not earlier_text:
        return card_text
    card, earlier = parse_card(card_text), parse_card(earlier_text)
    data, before = card.data.to_dict(), earlier.data.to_dict()
    if str(data.get("base_model")).casefold() == repo_id.casefold():  # that model is no longer there
        data = {key: value for key, value in data.items() if not key.startswith("base_model")}
        stale = {"model-index", "library_name"}
    else:
        stale = {"model-index", "library_name", "base_model", "base_model_relation"}
    if is_ours := OWN_TAG in before.get("tags", []):
        stale.add("datasets")
        before["tags"] = [tag for tag in before["tags"] if tag not in (*METHODS, "repair")]
    for key in ("tags",) if is_ours else ("tags", "datasets"):
        lists = (
            [listed] if isinstance(listed, str) else listed for listed in (data.get(key), before.get(key)) if listed
        )
        data[key] = [item for item in dict.fromkeys(chain(*lists)) if not OTHER_RUNTIMES.fullmatch(item)]
    data = {key: value for key, value in before.items() if key not in stale} | {
        key: value for key, value in data.items() if value
    }
    written = earlier.text.partition(EARLIER_CARD)[2] if is_ours else earlier.text
    text = card.text + (EARLIER_CARD + written if written.strip() and EARLIER_CARD not in card.text else "")
    return f"---\n{CardData(**data).to_yaml()}\n---\n{text}"


def with_index_results(card_text: str, results: Mapping[str, Any], model_name: str) -> str:
    """The card with these scores in its `model-index`, in place of earlier ones of the same data and groups."""
    card = parse_card(card_text)
    index = card.data.get("model-index") or [{"name": model_name}]
    listed = index[0].setdefault("results", [])
    for new in index_results(results):
        old = next((result for result in listed if _scored_data(result) == _scored_data(new)), None)
        if old is None:
            listed.append(new)
            continue
        replaced = {_measure(metric) for metric in new["metrics"]}
        old["metrics"] = [metric for metric in old["metrics"] if _measure(metric) not in replaced] + new["metrics"]
    card.data["model-index"] = index
    return str(card)


def parse_card(card_text: str) -> RepoCard:
    """A generic card keeps every entry as it is, where `ModelCard` would rewrite the `model-index`."""
    try:
        card = RepoCard(card_text if card_text.lstrip().startswith("---") else f"---\n{{}}\n---\n{card_text}")
        for model in card.data.get("model-index") or []:
            for result in model.get("results", []):
                _scored_data(result)
                [*map(_measure, result["metrics"])]
    except (YAMLError, ValueError, KeyError, TypeError, AttributeError) as error:
        reason = " ".join(str(error).split())
        raise InputError(f"The model card's metadata is not valid ({reason}). Mend its YAML header.") from error
    return card


def _metric(key: str, value: float, dataset: Mapping[str, Any]) -> dict[str, Any]:
    metric = {"type": key, "name": METRIC_NAMES[key], "value": float(value)}
    if key == "worst_group_accuracy":
        # The same data has another worst group under other attributes.
        joint = " or " if dataset["group_mode"] == "overlap" else " and "
        metric["config"] = " ".join(joint.join(dataset["group_columns"]).split())
    return metric


def _scored_data(result: Mapping[str, Any]) -> list[Any]:
    return [result["dataset"].get(key) for key in ("type", "name", "config", "revision", "split")]


def _measure(metric: Mapping[str, Any]) -> tuple[str, str | None]:
    return metric["type"], metric.get("config")


def _dataset_id(dataset: Mapping[str, Any]) -> str | None:
    """Biased MNIST is read from MNIST, but its scores are not MNIST's."""
    benchmark = BENCHMARKS.get(dataset.get("name") or "")
    return None if benchmark and benchmark.is_derived else _hub_id(dataset)


def _local_id(name: str) -> str:
    """The Hub wants an id. The prefix keeps a file called "imdb" from being linked to a dataset of that name."""
    return "local-" + "-".join(re.findall(r"[A-Za-z0-9]+", name) or ["data"])[:80]


def _hub_id(described: Mapping[str, Any]) -> str | None:
    hub_id = described.get("hub_id")
    return hub_id if hub_id and HUB_ID.fullmatch(hub_id) else None
