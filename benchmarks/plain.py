"""The baseline: bdsweep's recipes as an ordinary PyTorch script, which shares no code with it.

    python -m benchmarks.plain DIRECTORY [--tuned] [--sweep scratch] [--model SPEC]...

DIRECTORY has train/, val/ and test/, each with a directory for each class. `--tuned` adds bfloat16,
channels-last and fused Adam. It prints each model's accuracy as JSON.
"""

import argparse
import copy
import json
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision import datasets
from torchvision import transforms as T

from benchmarks.plain_models import build_model

SWEEPS = {
    "transfer": [
        "custom",
        "resnet18:frozen",
        "vgg16:frozen",
        "resnet18:finetune",
        "vgg16:finetune",
    ],
    "scratch": [
        "custom-lite",
        "resnet18:scratch",
        "vgg16:scratch",
        "resnet18:frozen",
        "vgg16:frozen",
    ],
}
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@dataclass(frozen=True)
class BaselineConfig:
    directory: Path
    sweep: str = "transfer"
    image_size: int = 224
    epochs: int = 10
    workers: int = 0
    tuned: bool = False
    bfloat16: bool = False
    pretrained: bool = True


def build_transform(size: int, *augment: object) -> T.Compose:
    normalise = T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    return T.Compose([T.Resize((size, size)), *augment, T.ToTensor(), normalise])


def build_loader(config: BaselineConfig, split: str) -> DataLoader:
    augment = [T.RandomHorizontalFlip()] if split == "train" else []
    if augment and config.sweep == "scratch":
        augment += [
            T.RandomRotation(10, T.InterpolationMode.BILINEAR),
            T.ColorJitter(0.2, 0.2, 0.2),
        ]
    return DataLoader(
        datasets.ImageFolder(
            config.directory / split, build_transform(config.image_size, *augment)
        ),
        batch_size=32,
        shuffle=split == "train",
        num_workers=config.workers,
        persistent_workers=config.workers > 0,
        pin_memory=DEVICE == "cuda",
    )


def train_model(
    config: BaselineConfig, spec: str, seed: int = 0, test: bool = True, **options: float
) -> dict:
    start = time.perf_counter()
    torch.manual_seed(seed)
    training, validation = build_loader(config, "train"), build_loader(config, "val")
    layout = torch.channels_last if config.tuned else torch.contiguous_format
    model = build_model(spec, len(training.dataset.classes), config.pretrained, **options)
    model.to(DEVICE, memory_format=layout)
    learning_rate = 1e-4 if spec.endswith("finetune") else 1e-3
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.Adam(trainable, learning_rate, fused=config.tuned or None)

    def compute_logits(images: torch.Tensor) -> torch.Tensor:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=config.bfloat16):
            return model(images.to(DEVICE, memory_format=layout)).float()

    @torch.no_grad()
    def compute_accuracy(batches: DataLoader) -> float:
        model.eval()
        correct_count = sum(
            (compute_logits(x).argmax(1).cpu() == y).sum().item() for x, y in batches
        )
        return correct_count / len(batches.dataset)

    best_accuracy, weights = -1.0, None
    for _ in range(config.epochs):
        model.train(not spec.endswith("frozen"))
        for images, labels in training:
            optimizer.zero_grad()
            nn.functional.cross_entropy(compute_logits(images), labels.to(DEVICE)).backward()
            optimizer.step()
        score = compute_accuracy(validation)
        if config.sweep == "scratch":
            best_accuracy = score
        elif score > best_accuracy:
            best_accuracy, weights = score, copy.deepcopy(model.state_dict())
    seconds = time.perf_counter() - start
    if not test:
        return {"val": best_accuracy}
    if weights:
        model.load_state_dict(weights)
    with tempfile.TemporaryFile() as file:
        torch.save(model.state_dict(), file)
    test_accuracy = compute_accuracy(build_loader(config, "test")) if weights else None
    return {"val": best_accuracy, "test": test_accuracy, "seconds": seconds}


def parse_arguments() -> tuple[BaselineConfig, list[str], int]:
    """The setup, the models and the number of seeds."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--sweep", choices=SWEEPS, default="transfer")
    parser.add_argument("--model", action="append")
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--workers", type=int, default=0, help="of each DataLoader")
    parser.add_argument("--precision", choices=["auto", "float32"], default="auto")
    parser.add_argument("--tuned", action="store_true")
    parser.add_argument("--random-weights", action="store_true", help="download nothing")
    options = parser.parse_args()
    bfloat16 = options.tuned and options.precision == "auto"
    recipe = (options.sweep, options.image_size, options.epochs)
    config = BaselineConfig(
        options.directory.resolve(),
        *recipe,
        options.workers,
        options.tuned,
        bfloat16,
        not options.random_weights,
    )
    return config, options.model or SWEEPS[options.sweep], options.seeds


if __name__ == "__main__":
    setup, specs, seeds = parse_arguments()
    print(json.dumps({s: [train_model(setup, s, seed) for seed in range(seeds)] for s in specs}))
