"""The prediction baseline.

python -m benchmarks.plain_predict DIRECTORY WORKERS
"""

import sys

import torch
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

from benchmarks.plain import DEVICE, build_transform
from benchmarks.plain_models import build_model


@torch.inference_mode()
def main() -> None:
    model = build_model("resnet18:finetune", 2).to(DEVICE).eval()
    images = ImageFolder(sys.argv[1], build_transform(224))
    for batch, _ in DataLoader(images, batch_size=32, num_workers=int(sys.argv[2])):
        print(*model(batch.to(DEVICE)).softmax(1).tolist(), sep="\n")


if __name__ == "__main__":
    main()
