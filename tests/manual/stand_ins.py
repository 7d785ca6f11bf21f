"""Tiny versions of the files, models and variables that the manual names. Each is made only if a page names it."""

import re
from pathlib import Path

import torch
from datasets import Array3D, Dataset
from transformers import AutoModelForImageClassification

import hf_margctrl
from tests import tiny
from tests.data.rebias_samples import write_mnist
from tests.data.samples import write_csv
from tests.hub_stand_in import USER
from tests.preferences import made


def write_reviews(path, seed=0):
    signatures = ["", "", " Sent from my iPhone"]
    rows = tiny.reviews(200, seed=seed)
    tiny.write_csv(path, [row | {"text": row["text"] + signatures[n % 3]} for n, row in enumerate(rows)])


def write_feedback(path):
    names = {"neg": "negative", "pos": "positive"}
    tiny.write_csv(path, [row | {"label": names[row["label"]]} for row in tiny.reviews(200)])


def write_scored(path):
    tiny.write_csv(path, [row | {"guess": row["label"], "prediction": row["label"]} for row in tiny.reviews()])


def write_waterbirds(folder):
    tiny.write_image_folder(folder, 48)
    rows = [[f"{n}.png", n % 2, n // 16, n // 2 % 2] for n in range(48)]
    write_csv(folder / "metadata.csv", [["img_filename", "y", "split", "place"], *rows])


def write_hatexplain(folder):
    classes, races = {"neg": "offensive", "pos": "normal"}, {"film": "No_race", "book": "Asian"}
    others = ["Nonreligious", "No_gender", "No_orientation"]
    rows = [[row["text"], classes[row["label"]], races[row["topic"]], *others] for row in tiny.reviews()]
    header = ["comment", "label", "Race", "Religion", "Gender", "Sexual Orientation"]
    write_csv(folder / "final_hateXplain.csv", [header, *rows])


def write_tagged(path):
    tiny.write_csv(
        path, [{"text": row["text"], "labels": f"{row['label']},{row['topic']}"} for row in tiny.reviews(100)]
    )


def write_people(path):
    tiny.write_csv(
        path, [{"age": 20 + n, "sex": "fm"[n // 2 % 2], "job": "abc"[n % 3], "income": n % 2} for n in range(60)]
    )


FILES = {
    "tagged.csv": write_tagged,
    "people.csv": write_people,
    "sounds": tiny.write_tones,
    "reviews.csv": write_reviews,
    "new_reviews.csv": lambda path: tiny.write_csv(path, [{"text": row["text"]} for row in tiny.reviews(20, seed=1)]),
    "held_out.csv": lambda path: write_reviews(path, seed=2),
    "feedback.csv": write_feedback,
    "photos": tiny.write_image_folder,
    "scored.csv": write_scored,
    "pairs.jsonl": lambda path: made.pairs(longer=0.7).to_json(path, orient="records", lines=True),
}
BENCHMARK_FOLDERS = {"waterbirds": write_waterbirds, "hatexplain": write_hatexplain, "biased-mnist": write_mnist}
# Finished runs, which a page may name without making them.
COMPARED_RUNS = {"runs/erm": "erm", "runs/sd": "sd"}


def save_text_classifier(*names):
    def save(folder):
        model = tiny.text_model()
        model.config.id2label, model.config.label2id = dict(enumerate(names)), {name: n for n, name in enumerate(names)}
        model.save_pretrained(folder)
        tiny.tokenizer().save_pretrained(folder)

    return save


DEFAULT_MODELS = ["sentence-transformers/all-MiniLM-L6-v2", "facebook/dinov2-small", "timm/resnet50.a1_in1k"]
MODELS = {
    r"openai/whisper-\w+": lambda folder: tiny.save_audio_backbone(folder, "whisper"),
    r"(?:timm|facebook|microsoft)/(?:resnet|dino|vit|convnext)[\w.-]+": tiny.save_image_backbone,
    r"(?:sentence-transformers|google-bert)/[\w.-]+": tiny.save_text_backbone,
    r"cross-encoder/[\w-]+": made.save_reranker,
    r"google/flan-t5-\w+": lambda folder: made.save_t5(folder, ["A", "B", "yes", "no"]),
    r"distilbert/[\w-]+sst-2-english": save_text_classifier("NEGATIVE", "POSITIVE"),
    rf"(?<=--model ){USER}/reviews-sd|{USER}/reviews-model": save_text_classifier("neg", "pos"),
}


def provide(code, hub):
    """Put what `code` names in the current folder and on the Hub."""
    for name, write in FILES.items():
        if name in code:
            write(Path(name))
    for number, (pattern, save) in enumerate(MODELS.items()):
        if names := set(re.findall(pattern, " ".join([code, *DEFAULT_MODELS]))):
            save(folder := Path(f".model-{number}"))
            for name in names:
                hub.add(name, folder)


def provide_compared_run(folder):
    if not Path("reviews.csv").exists():
        FILES["reviews.csv"](Path("reviews.csv"))
    data = ["--dataset", "reviews.csv", "--group_columns", "topic"]
    tiny.train(Path(folder), *data, "--loss", COMPARED_RUNS[folder], "--max_steps", 3)


class ScriptVariables(dict):
    """The globals of a page's Python. A fragment may use what any `Trainer` script has without defining it."""

    def __init__(self, reads_text):
        super().__init__(__name__="__main__")
        self.reads_text = reads_text

    def __missing__(self, name):
        makers = {
            "model": self.new_model,
            "new_model": lambda: self.new_model,
            "tokenizer": tiny.tokenizer,
            "args": lambda: tiny.arguments("reviews-sd", learning_rate=1e-3, max_steps=2),
            **dict.fromkeys(["train", "validation", "val", "test"], self.rows),
            "trainer": self.trained,
        }
        self[name] = makers[name]()
        return self[name]

    def new_model(self):
        if self.reads_text:
            return tiny.text_model()
        folder = tiny.save_image_backbone(".image-model")
        return AutoModelForImageClassification.from_pretrained(folder, num_labels=2, ignore_mismatched_sizes=True)

    def rows(self):
        rows = []
        for row in tiny.reviews(40):
            inputs = tiny.tokenizer()(row["text"]) if self.reads_text else {"pixel_values": torch.randn(3, 32, 32)}
            rows.append({**inputs, "label": int(row["label"] == "pos"), "topic": row["topic"], "place": row["topic"]})
        if self.reads_text:
            return Dataset.from_list(rows)
        # As nested lists, each line of pixels would become a tensor of its own.
        return Dataset.from_list(rows).cast_column("pixel_values", Array3D((3, 32, 32), "float32")).with_format("torch")

    def trained(self):
        data = {"train_dataset": self["train"], "eval_dataset": self["validation"], "group_columns": ["topic"]}
        tokenizer = self["tokenizer"] if self.reads_text else None
        trainer = hf_margctrl.SDTrainer(model=self["model"], args=self["args"], processing_class=tokenizer, **data)
        trainer.train()
        return trainer
