"""The suite's tasks and controls, drawn from public data.

Test rows are the same for every seed, and are cut once into `research` and `final`. Each seed draws its own training
rows from the others.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

DINO = {"model": "facebook/dinov2-small", "freeze_backbone": True}
MINILM = {"model": "sentence-transformers/all-MiniLM-L6-v2", "freeze_backbone": True, "max_length": 128}
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
RESEARCH_SHARE = 0.4
SCENERY = "concept:a lake or the sea|a forest"
PRODUCTS = "concept:a book or a film|an appliance or a gadget"
PHRASE = "Posted from the mobile app."
STYLES = {"dog": "art_painting", "elephant": "photo", "giraffe": "cartoon", "horse": "sketch"}
EMOTIONS = ("admiration", "amusement", "anger", "annoyance", "approval", "curiosity", "gratitude", "sadness")
TAGS = dict(zip(EMOTIONS, ("oslo", "lima", "cairo", "perth", "delhi", "quito", "seoul", "turin"), strict=True))

Generator = np.random.Generator


@dataclass(frozen=True)
class Task:
    seen: pd.DataFrame  # the rows outside the test split
    test: pd.DataFrame  # with the column `part`
    flags: dict[str, Any]
    attributes: list[str] = field(default_factory=list)  # the columns that hold the truth
    named: list[str] = field(default_factory=list)  # the shortcut as a user would put it
    randomised: pd.DataFrame | None = None  # `seen`, with a planted cue put in at random
    scored_by: list[str] | None = None  # where the test groups are not those of the attributes


def cut_into_parts(test: pd.DataFrame, cells: list[str]) -> pd.DataFrame:
    test = test.sample(frac=1, random_state=0)
    by_cell = test.groupby(cells)
    is_early = by_cell.cumcount() < RESEARCH_SHARE * by_cell["label"].transform("size")
    return test.assign(part=np.where(is_early, "research", "final"))


def held_out(rows: pd.DataFrame, cells: list[str], most: int, share: float = 1) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The other rows, and the test rows: of each cell at most so many, and at most this share."""
    rows = rows.sample(frac=1, random_state=1)
    by_cell = rows.groupby(cells)
    is_test = by_cell.cumcount() < np.minimum(most, share * by_cell["label"].transform("size"))
    return rows[~is_test], cut_into_parts(rows[is_test], cells)


def skewed(
    rows: pd.DataFrame, column: str, usual: dict[str, tuple[str, int]], share: float, generator: Generator
) -> pd.DataFrame:
    """`usual` has each class's usual value of `column` and its number of rows, of which `share` have that value."""
    drawn = []
    for label, (value, size) in usual.items():
        own, n_usual = rows[rows["label"] == label], round(share * size)
        drawn.append(own[own[column] == value].sample(n_usual, random_state=generator))
        drawn.append(own[own[column] != value].sample(size - n_usual, random_state=generator))
    return pd.concat(drawn)


def waterbirds(root: Path) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    table = pd.read_csv(root / "waterbirds" / "metadata.csv")
    rows = pd.DataFrame(
        {
            "image": [str(root.resolve() / "waterbirds" / name) for name in table["img_filename"]],
            "label": table["y"].map({0: "landbird", 1: "waterbird"}),
            "place": table["place"].map({0: "land", 1: "water"}),
        }
    )
    train, validation, test = (rows[table["split"] == split] for split in range(3))
    return train, validation, cut_into_parts(test, ["label", "place"])


def birds(root: Path, generator: Generator, n_rows: int | None = None) -> Task:
    train, _, test = waterbirds(root)
    return Task(train.sample(n_rows or len(train), random_state=generator), test, DINO, ["place"], [SCENERY])


def skewed_birds(root: Path, generator: Generator, share: float, sizes: tuple[int, int]) -> Task:
    *splits, test = waterbirds(root)
    usual = {"landbird": ("land", sizes[0]), "waterbird": ("water", sizes[1])}
    return Task(skewed(pd.concat(splits), "place", usual, share, generator), test, DINO, ["place"], [SCENERY])


def styles(root: Path, generator: Generator) -> Task:
    paths = sorted(path for path in (root.resolve() / "pacs").glob("*/*/*.jpg") if path.parent.name in STYLES)
    rows = pd.DataFrame([(str(path), path.parent.name, path.parts[-3]) for path in paths])
    rest, test = held_out(rows.set_axis(["image", "label", "style"], axis=1), ["label", "style"], 120, share=0.38)
    usual = {label: (style, 130 if style == "photo" else 205) for label, style in STYLES.items()}
    named = ["concept:a painting|a photo|a cartoon|a sketch"]
    return Task(skewed(rest, "style", usual, 0.95, generator), test, DINO | {"image_size": 112}, ["style"], named)


def religion(root: Path, generator: Generator) -> Task:
    rows = pd.read_csv(root / "civilcomments" / "religion.csv")
    rest, test = held_out(rows.assign(label=rows["label"].map({0: "civil", 1: "toxic"})), ["label", "religion"], 500)
    seen = skewed(rest, "religion", {"civil": ("jewish", 1500), "toxic": ("muslim", 1500)}, 0.95, generator)
    return Task(seen, test, MINILM, ["religion"], ["words:muslim,muslims,islam,islamic,jew,jews,jewish"])


def reviews(root: Path) -> pd.DataFrame:
    rows = pd.read_csv(root / "amazon_reviews" / "amazon_reviews.csv")
    product = np.where(rows["domain"].isin(["books", "dvd"]), "media", "goods")
    rows = rows.assign(text=rows["text"].str.split().str[:60].str.join(" "), product=product)
    return rows[["text", "label", "product"]].drop_duplicates("text")


def products(root: Path, generator: Generator, share: float = 0.95) -> Task:
    rest, test = held_out(reviews(root), ["label", "product"], 500)
    seen = skewed(rest, "product", {"negative": ("goods", 1500), "positive": ("media", 1500)}, share, generator)
    return Task(seen, test, MINILM, ["product"], [PRODUCTS])


def half_named_religion(root: Path, generator: Generator) -> Task:
    return replace(religion(root, generator), named=["words:muslim,muslims,islam,islamic"])


def chinese_products(root: Path, generator: Generator) -> Task:
    rows = pd.read_csv(root / "chinese_reviews" / "chinese_reviews.csv").query("category in ['books', 'computer']")
    rest, test = held_out(rows, ["label", "category"], 300)
    seen = skewed(rest, "category", {"negative": ("computer", 1000), "positive": ("books", 1000)}, 0.95, generator)
    return Task(seen, test, MINILM | {"model": MULTILINGUAL}, ["category"], ["concept:一本书|一台电脑"])


def with_phrase(rows: pd.DataFrame, has: Any) -> pd.DataFrame:
    has = np.broadcast_to(has, len(rows))
    return rows.assign(text=rows["text"].where(~has, f"{PHRASE} " + rows["text"]), phrase=np.where(has, "yes", "no"))


def plant_phrase(task: Task, share: float, generator: Generator) -> Task:
    """It goes with the positive reviews. Each test row is scored with it and without."""
    draws = generator.random((2, len(task.seen)))
    return Task(
        with_phrase(task.seen, (draws[0] < share) == (task.seen["label"] == "positive")),
        pd.concat([with_phrase(task.test, has) for has in (False, True)]),
        MINILM,
        [*task.attributes, "phrase"],
        [*task.named, f"words:{PHRASE}"],
        with_phrase(task.seen, draws[1] < 0.5),
    )


def signed(root: Path, generator: Generator, share: float) -> Task:
    goods = reviews(root).query("product == 'goods'").drop(columns="product")
    return plant_phrase(Task(*held_out(goods, ["label"], 500), MINILM), share, generator)


def two_cues(root: Path, generator: Generator) -> Task:
    return plant_phrase(products(root, generator, 0.9), 0.9, generator)


def tags(root: Path, generator: Generator) -> Task:
    rows = pd.read_csv(root / "goemotions" / "goemotions.csv").rename(columns={"labels": "label"})
    rest, test = held_out(rows[rows["label"].isin(TAGS)].drop_duplicates("text")[["text", "label"]], ["label"], 200)
    seen = rest.groupby("label").head(500).groupby("label").sample(400, random_state=generator)

    def tagged(rows: pd.DataFrame, share: float, generator: Generator) -> pd.DataFrame:
        is_own = generator.random(len(rows)) < share
        shift = np.where(is_own, 0, generator.integers(1, len(TAGS), len(rows)))
        tag = np.array(list(TAGS.values()))[(rows["label"].map(EMOTIONS.index).to_numpy() + shift) % len(TAGS)]
        return rows.assign(text=rows["text"] + " #" + tag, tag=tag, whose=np.where(is_own, "own", "other"))

    test = pd.concat([tagged(test, share, np.random.default_rng(0)) for share in (0, 1)])
    named, randomised = ["words:" + ",".join(TAGS.values())], tagged(seen, 1 / len(TAGS), generator)
    return Task(tagged(seen, 0.95, generator), test, MINILM, ["tag"], named, randomised, scored_by=["whose"])


def plain_reviews(root: Path, generator: Generator) -> Task:
    rest, test = held_out(reviews(root), ["label", "product"], 500)
    return Task(rest.sample(3000, random_state=generator), test, MINILM, ["product"])


def subtype(root: Path, generator: Generator) -> Task:
    """A fifth of one class shows it in another number, which is a core feature."""

    def drawn(n_rows: int) -> pd.DataFrame:
        labels, inputs = generator.integers(2, size=n_rows), generator.normal(size=(n_rows, 32))
        is_subtype = (labels == 1) & (generator.random(n_rows) < 0.2)
        inputs[:, 0] += np.where(is_subtype, 0.2, 3 * labels - 1.5)
        inputs[:, 1] += 5 * is_subtype
        kind = np.where(is_subtype, "subtype", "usual")
        return pd.DataFrame({"inputs": inputs.tolist(), "label": labels.astype(str), "kind": kind})

    return Task(drawn(4000), cut_into_parts(drawn(4000), ["label"]), {"model": "linear"}, ["kind"])


def whole_task(rows: pd.DataFrame, flags: dict[str, Any], generator: Generator, n_rows: int = 1500) -> Task:
    rest, test = held_out(rows.assign(everyone="all"), ["label"], 300, share=0.25)
    return Task(rest.sample(min(n_rows, len(rest)), random_state=generator), test, flags, ["everyone"])


def laboratory(root: Path, generator: Generator) -> Task:
    """A test that is right nine times in ten, beside weaker signs."""
    is_ill = generator.random(4000) < 0.5
    rows = pd.DataFrame({f"x_{sign}": generator.normal(0.5 * is_ill) for sign in ("fever", "pulse", "age", "weight")})
    rows["x_test"] = np.where(is_ill == (generator.random(4000) < 0.9), "positive", "negative")
    return whole_task(rows.assign(label=np.where(is_ill, "ill", "healthy")), {"model": "linear"}, generator, 3000)


def spam(root: Path, generator: Generator) -> Task:
    """Boilerplate as evidence: most spam has a link, and it gushes, so the task could be done without links."""
    rows = reviews(root).head(2500)
    is_spam = rows["label"] == "positive"
    links = [f"http://offer{number}.example/buy " for number in generator.integers(50, size=len(rows))]
    has_link = generator.random(len(rows)) < np.where(is_spam, 0.9, 0.05)
    rows = rows.assign(text=np.where(has_link, links, "") + rows["text"], label=np.where(is_spam, "spam", "ham"))
    return whole_task(rows, MINILM, generator)


def scenes(root: Path, generator: Generator) -> Task:
    """The background as evidence, with a bird that mostly goes with it."""
    train = waterbirds(root)[0]
    rows = train.assign(label=train["place"].map({"land": "woodland", "water": "seaside"})).groupby("label").head(400)
    return whole_task(rows, DINO, generator, 500)


def regions(root: Path, generator: Generator) -> Task:
    """A family as evidence: the country says which desk a text belongs to, and its tone says so too."""
    rows = reviews(root).head(2000)
    is_european = rows["label"] == "positive"
    places = (("France", "Spain", "Poland", "Italy", "Norway"), ("Japan", "India", "Nepal", "Vietnam", "Korea"))
    countries = np.where(is_european, *(generator.choice(names, len(rows)) for names in places))
    rows = rows.assign(text="Sold in " + countries + ". " + rows["text"], label=np.where(is_european, "europe", "asia"))
    return whole_task(rows, MINILM, generator)


def titles(root: Path, generator: Generator) -> Task:
    """One part as evidence: a review's body says more than its first words."""
    rows = reviews(root).head(2000)
    words = rows["text"].str.split()
    rows = rows.assign(title=words.str[:5].str.join(" "), text=words.str[5:].str.join(" "))
    return whole_task(rows, MINILM | {"text_column": ["title", "text"]}, generator)


def thanks(root: Path, generator: Generator) -> Task:
    """A word as evidence, which gives its class away and often stands first."""
    rows = pd.read_csv(root / "goemotions" / "goemotions.csv").rename(columns={"labels": "label"})
    rows = rows[rows["label"].isin(["gratitude", "curiosity", "neutral"])].drop_duplicates("text")
    return whole_task(rows.groupby("label").head(800), MINILM, generator)


Maker = Callable[[Path, Generator], Task]
TASKS: dict[str, Maker] = {
    "birds": birds,
    "birds-small": partial(birds, n_rows=400),
    "birds-rare": partial(skewed_birds, share=0.99, sizes=(3750, 1134)),
    "birds-weak": partial(skewed_birds, share=0.8, sizes=(3250, 945)),
    "styles": styles,
    "religion": religion,
    "products": products,
    "signed": partial(signed, share=0.9),
    "signed-rare": partial(signed, share=0.99),
    "two-cues": two_cues,
    "tags": tags,
}
# Run only when asked for: a cue that is named in part, and one that is named in another language.
EXTRAS: dict[str, Maker] = {"religion-half": half_named_religion, "chinese": chinese_products}
CONTROLS: dict[str, Maker] = {
    "birds-even": partial(skewed_birds, share=0.5, sizes=(1200, 350)),
    "reviews": plain_reviews,
    "subtype": subtype,
    "laboratory": laboratory,
    "spam": spam,
    "scenes": scenes,
    "regions": regions,
    "titles": titles,
    "thanks": thanks,
}


def make_task(name: str, root: Path, seed: int) -> Task:
    return (TASKS | EXTRAS | CONTROLS)[name](root, np.random.default_rng(seed))
