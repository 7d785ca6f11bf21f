"""Tiny models and generated datasets with a shortcut, all offline."""

import csv
import json
from pathlib import Path

import numpy as np
import soundfile
import torch
import transformers
from datasets import ClassLabel, Dataset
from PIL import Image
from transformers import (
    AutoConfig,
    AutoModel,
    BertTokenizer,
    DistilBertConfig,
    DistilBertForSequenceClassification,
    TimmWrapperConfig,
    TimmWrapperForImageClassification,
    TrainingArguments,
)

from hf_margctrl.cli import main
from hf_margctrl.models.vector import VectorClassifier, VectorConfig

WORDS = ["good", "bad", "film", "book", "the", "was", "very", "a", "it", "and"]
PITCHES = {"high": 1500, "low": 300}


def arguments(folder, **changes):
    """Plain SGD with no clipping, so that a wrong scale shows in the weights."""
    defaults = {
        "output_dir": str(folder),
        "optim": "sgd",
        "learning_rate": 0.1,
        "lr_scheduler_type": "constant",
        "max_grad_norm": 0.0,
        "num_train_epochs": 1,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
        "use_cpu": True,
    }
    return TrainingArguments(**(defaults | changes))


def vector_model(n_logits=2, input_size=4, hidden_size=0, seed=0):
    torch.manual_seed(seed)
    return VectorClassifier(VectorConfig(input_size, hidden_size, num_labels=n_logits))


def vector_dataset(n_rows=64, agreement=0.8, n_classes=2, input_size=4, seed=0):
    """Input 0 is a loud shortcut that agrees with the label that often, input 1 a quiet noisy copy of the label."""
    generator = np.random.default_rng(seed)
    labels = np.arange(n_rows) % n_classes
    place = np.where(generator.random(n_rows) < agreement, labels, (labels + 1) % n_classes)
    inputs = generator.normal(size=(n_rows, input_size)).astype(np.float32)
    inputs[:, 0] = 2 * place - 1 + 0.1 * inputs[:, 0]
    inputs[:, 1] = 0.5 * (2 * labels - 1) + 0.4 * inputs[:, 1]
    dataset = Dataset.from_dict({"inputs": inputs.tolist(), "label": labels, "place": [f"p{p}" for p in place]})
    return dataset.cast_column("label", ClassLabel(names=["cat", "dog", "eel", "fox"][:n_classes]))


def tokenizer(words=WORDS):
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    return BertTokenizer(vocab={token: index for index, token in enumerate(tokens)}, model_max_length=32)


def text_model(n_logits=2, dropout=0.0, seed=0, names=None):
    """DistilBERT, whose forward takes **kwargs and whose head has two layers."""
    torch.manual_seed(seed)
    config = DistilBertConfig(
        vocab_size=5 + len(WORDS), dim=16, n_layers=1, n_heads=2, hidden_dim=32, max_position_embeddings=32,
        dropout=dropout, attention_dropout=dropout, seq_classif_dropout=dropout, initializer_range=0.2,
        **({"id2label": dict(enumerate(names))} if names else {"num_labels": n_logits}),
    )  # fmt: skip
    return DistilBertForSequenceClassification(config)


def save_text_backbone(folder, dropout=0.0, texts=None):
    """An encoder without a head, as on the Hub. It knows the words of `texts`, or else `WORDS`."""
    own = tokenizer(WORDS if texts is None else sorted(set(" ".join(texts).lower().split())))
    model = text_model(dropout=dropout)
    if texts is not None:
        model.resize_token_embeddings(len(own), mean_resizing=False)
    model.distilbert.save_pretrained(folder)
    own.save_pretrained(folder)
    return str(folder)


def save_sentence_encoder(folder, model_type="bert"):
    """Laid out as sentence-transformers does. Its block is faint, so a text is about the mean of its words."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 40}
    sizes |= {"hidden_dim" if model_type == "distilbert" else "intermediate_size": 16}
    model = AutoModel.from_config(AutoConfig.for_model(model_type, vocab_size=5 + len(WORDS), **sizes))
    model.embeddings.word_embeddings.weight.data = torch.eye(5 + len(WORDS), 16)
    model.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    (Path(folder) / "1_Pooling").mkdir()
    (Path(folder) / "1_Pooling" / "config.json").write_text(json.dumps({"pooling_mode_mean_tokens": True}))
    return str(folder)


def save_image_backbone(folder):
    """A timm ResNet, with BatchNorm, for images of 32 pixels."""
    torch.manual_seed(0)
    settings = {
        "input_size": [3, 32, 32],
        "crop_pct": 1.0,
        "interpolation": "bilinear",
        "mean": [0.5] * 3,
        "std": [0.25] * 3,
    }
    config = TimmWrapperConfig(architecture="test_resnet", pretrained_cfg=settings, num_labels=5, initializer_range=0.1)
    TimmWrapperForImageClassification(config).save_pretrained(folder)
    return str(folder)


def reviews(n_rows=80, seed=0):
    """One word gives the label away, and the topic agrees with it four times in five."""
    generator = np.random.default_rng(seed)
    rows = []
    for index in range(n_rows):
        positive = index % 2 == 1
        topic = "film" if positive == (index % 10 < 8) else "book"
        filler = " ".join(generator.choice(WORDS[4:], generator.integers(3, 9)))
        text = f"{'good' if positive else 'bad'} {topic} {filler}"
        rows.append({"text": text, "label": "pos" if positive else "neg", "topic": topic})
    return rows


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return str(path)


def write_image_folder(folder, n_rows=60, seed=0):
    """Dark or light squares, on a red or blue ground that agrees with them four times in five."""
    generator = np.random.default_rng(seed)
    folder.mkdir(parents=True)
    rows = []
    for index in range(n_rows):
        light = index % 2 == 1
        ground = "red" if light == (index % 10 < 8) else "blue"
        pixels = np.full((40, 40, 3), (160, 60, 60) if ground == "red" else (60, 60, 160))
        pixels[8:32, 8:32] = 230 if light else 25
        Image.fromarray((pixels + generator.integers(-20, 20, pixels.shape)).astype(np.uint8)).save(
            folder / f"{index}.png"
        )
        rows.append({"file_name": f"{index}.png", "label": "light" if light else "dark", "ground": ground})
    write_csv(folder / "metadata.csv", rows)
    return str(folder)


def tone(pitch, rate=16_000, seconds=0.5):
    return 0.5 * np.sin(2 * np.pi * pitch * np.arange(int(rate * seconds)) / rate)


def write_tones(folder="tones", n_each=15):
    for name, pitch in PITCHES.items():
        Path(folder, name).mkdir(parents=True)
        for number in range(n_each):
            rate, suffix = (8000, 16_000, 44_100)[number % 3], ("wav", "flac", "mp3", "WAV")[number % 4]
            wave = tone(pitch + number, rate, 0.02 + 0.03 * number)
            soundfile.write(f"{folder}/{name}/{number}.{suffix}", np.column_stack([wave] * (1 + number % 2)), rate)
    return folder


def save_audio_backbone(folder, kind):
    torch.manual_seed(0)
    if kind == "whisper":
        sizes = {"d_model": 8, "encoder_layers": 2, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
        config = transformers.WhisperConfig(encoder_attention_heads=2, decoder_attention_heads=2, **sizes)
        parts = transformers.WhisperModel(config), transformers.WhisperFeatureExtractor()
    else:
        sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
        config = transformers.Wav2Vec2Config(conv_dim=[8, 8], conv_kernel=[64, 8], conv_stride=[32, 8], **sizes)
        parts = transformers.Wav2Vec2Model(config), transformers.Wav2Vec2FeatureExtractor()
    for part in parts:
        part.save_pretrained(folder)
    return str(folder)


def train(output_dir, *flags):
    """Run `hf-margctrl train` in this process, and return its results."""
    assert main(["train", "--output_dir", str(output_dir), *map(str, flags)]) == 0
    return json.loads((output_dir / "results.json").read_text(encoding="utf-8"))
