"""ResNet-18 against BagNet-18 on 9-class ImageNet.

    python recipes/rebias/imagenet9.py --data_dir imagenet --output_dir runs/imagenet9

Without --data_dir the images come from the Hub. Other flags go on to `hf-margctrl train`.
"""

from runs import accuracy_on, run_methods, write_table

from hf_margctrl.data.benchmarks.imagenet9 import unbiased_accuracy
from hf_margctrl.results.wording import percent


def main() -> None:
    folder, runs = run_methods(__doc__, ["--dataset", "imagenet9"])
    rows = [
        [
            method,
            accuracy_on(run, "test"),
            percent(unbiased_accuracy(run["splits"]["test"])),
            accuracy_on(run, "imagenet_a"),
            accuracy_on(run, "imagenet_c"),
        ]
        for method, run in runs.items()
    ]
    write_table(folder / "table.md", ["method", "biased", "unbiased", "ImageNet-A", "ImageNet-C"], rows)


if __name__ == "__main__":
    main()
