"""The multi-label baseline: an ordinary script that fine-tunes ResNet-18 with binary cross-entropy.

    python -m benchmarks.plain_multilabel DIRECTORY [--epochs 10] [--image-size 224] [--workers 0]

DIRECTORY has train.csv, val.csv and test.csv, each with a path and then a 0/1 column for each
label. It keeps the epoch with the best validation macro AP, and prints its test macro AP as JSON.
"""

import argparse
import copy
import csv
import json
from pathlib import Path

import torch
from PIL import Image
from sklearn.metrics import average_precision_score
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms as T

from benchmarks.plain import DEVICE, build_transform
from benchmarks.plain_models import build_model


class TableDataset(Dataset):
    def __init__(self, table: Path, transform: T.Compose) -> None:
        with table.open(newline="", encoding="utf-8") as file:
            _, *rows = csv.reader(file)
        self.paths, self.transform = [table.parent / row[0] for row in rows], transform
        self.labels = torch.tensor([[float(value) for value in row[1:]] for row in rows])

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        return self.transform(Image.open(self.paths[index]).convert("RGB")), self.labels[index]


def build_loader(options: argparse.Namespace, split: str) -> DataLoader:
    augment = [T.RandomHorizontalFlip()] if split == "train" else []
    transform = build_transform(options.image_size, *augment)
    dataset = TableDataset(options.directory / f"{split}.csv", transform)
    return DataLoader(dataset, 32, shuffle=split == "train", num_workers=options.workers)


@torch.no_grad()
def compute_macro_ap(model: nn.Module, batches: DataLoader) -> float:
    """The mean is over the labels that have a positive."""
    model.eval()
    logits = torch.cat([model(images.to(DEVICE)).cpu() for images, _ in batches])
    labels = batches.dataset.labels
    is_present = labels.bool().any(0)
    return average_precision_score(labels[:, is_present], logits[:, is_present])


def train_and_score(options: argparse.Namespace) -> dict[str, float]:
    torch.manual_seed(options.seed)
    training, validation = build_loader(options, "train"), build_loader(options, "val")
    model = build_model("resnet18:finetune", training.dataset.labels.shape[1]).to(DEVICE)
    optimizer = torch.optim.Adam(model.parameters(), 1e-4)
    best_score, best_weights = -1.0, None
    for _ in range(options.epochs):
        model.train()
        for images, labels in training:
            optimizer.zero_grad()
            logits = model(images.to(DEVICE))
            nn.functional.binary_cross_entropy_with_logits(logits, labels.to(DEVICE)).backward()
            optimizer.step()
        if (score := compute_macro_ap(model, validation)) > best_score:
            best_score, best_weights = score, copy.deepcopy(model.state_dict())
    model.load_state_dict(best_weights)
    return {"val": best_score, "test": compute_macro_ap(model, build_loader(options, "test"))}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--workers", type=int, default=0, help="of each DataLoader")
    parser.add_argument("--seed", type=int, default=0)
    print(json.dumps(train_and_score(parser.parse_args())))
