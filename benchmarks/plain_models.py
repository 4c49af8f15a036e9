"""The baseline's networks, written from the papers and independently of bdsweep's."""

import torch
import torchvision
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn


def build_model(
    spec: str, class_count: int, pretrained: bool = True, **options: float
) -> nn.Module:
    name, _, regime = spec.partition(":")
    if not regime:
        return (
            build_custom(class_count, **options)
            if name == "custom"
            else build_custom_lite(class_count)
        )
    model = torchvision.models.get_model(name)
    if pretrained and regime != "scratch":
        state = load_file(hf_hub_download(f"timm/{name}.tv_in1k", "model.safetensors"))
        for old, index in (("pre_logits.fc1", 0), ("pre_logits.fc2", 3), ("head.fc", 6)):
            for kind in ("weight", "bias") if name == "vgg16" else ():
                shape = getattr(model.classifier[index], kind).shape
                state[f"classifier.{index}.{kind}"] = state.pop(f"{old}.{kind}").view(shape)
        model.load_state_dict(state)
    model.requires_grad_(regime != "frozen")
    if name == "vgg16":
        model.classifier[6] = nn.Linear(4096, class_count)
    else:
        model.fc = nn.Linear(512, class_count)
    return model


def build_conv_block(
    i: int, o: int, k: int = 3, stride: int = 1, bias: bool = False
) -> list[nn.Module]:
    return [nn.Conv2d(i, o, k, stride, k // 2, bias=bias), nn.BatchNorm2d(o), nn.ReLU(True)]


def build_custom(class_count: int, width: float = 1, dropout: float = 0.5) -> nn.Module:
    sizes = [3, *(round(width * n) for n in (32, 64, 128, 256))]
    model = nn.Sequential()
    for i, o, rate in zip(sizes, sizes[1:], (0.2, 0.4, 0.4, 0.6), strict=False):
        model.extend([*build_conv_block(i, o, bias=True), *build_conv_block(o, o, bias=True)])
        model.extend([nn.MaxPool2d(2), nn.Dropout2d(rate * dropout)])
    model.extend([nn.AdaptiveAvgPool2d(4), nn.Flatten()])
    for i, o, rate in ((16 * sizes[-1], 512, 1), (512, 256, 0.6)):
        model.extend([nn.Linear(i, o), nn.ReLU(True), nn.Dropout(rate * dropout)])
    for name, parameter in model.append(nn.Linear(256, class_count)).named_parameters():
        if parameter.dim() > 1:
            nn.init.kaiming_normal_(parameter)
        elif name.endswith("bias"):
            nn.init.zeros_(parameter)
    return model


class DownsamplingBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.main = nn.Sequential(
            *build_conv_block(32, 64, stride=2), *build_conv_block(64, 64)[:2]
        )
        self.skip = nn.Sequential(*build_conv_block(32, 64, 1, 2)[:2])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.main(x) + self.skip(x)).relu()


def build_custom_lite(class_count: int) -> nn.Module:
    model = nn.Sequential(
        *build_conv_block(3, 32), *build_conv_block(32, 32), nn.MaxPool2d(2), DownsamplingBlock()
    )
    for n in (64, 128):
        model.append(nn.Conv2d(n, n, 3, 2, 1, groups=n, bias=False))
        model.extend([*build_conv_block(n, 2 * n, 1), *build_conv_block(2 * n, 2 * n)])
    return model.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(256, class_count)])
