"""The protocols and published scores of the two studies that the built-in sweeps repeat."""

from dataclasses import dataclass

DATASETS_WITH_DUPLICATES = ("mango", "paddy")
"""These downloads contain augmented duplicates, which the studies appear to split by file."""


@dataclass(frozen=True)
class PublishedScores:
    validation: float | None
    test: float | None
    f1: float | None


@dataclass(frozen=True)
class Paper:
    sweep: str  # the built-in sweep that follows it
    citation: str
    caveat: str  # how every bdsweep run differs from it
    split: str  # of its headline scores
    recipe: dict[str, object]
    dropout: float  # of its custom CNN
    scores: dict[str, dict[str, PublishedScores]]  # by dataset, then by model spec


def _build_score_table(
    specs: tuple[str, ...], rows: dict[str, list[tuple[float | None, float | None, float | None]]]
) -> dict[str, dict[str, PublishedScores]]:
    return {
        dataset: {spec: PublishedScores(*scores) for spec, scores in zip(specs, row, strict=True)}
        for dataset, row in rows.items()
    }


_RECIPE: dict[str, object] = {
    "image_size": 224,
    "batch_size": 32,
    "optimizer": "adam",
    "learning_rate": 0.001,
    "train_fraction": 1,
    "width": 1,
    "weight_decay": 0,
    "label_smoothing": 0,
    "schedule": "constant",
}

TRANSFER = Paper(
    sweep="transfer",
    citation=(
        "Table 2 of “Comparative Analysis of Custom CNN Architectures versus Pre-trained Models "
        "and Transfer Learning: A Search on Five Bangladesh Datasets”"
    ),
    caveat=(
        "It does not give its split, augmentation, kind of F1 or fine-tuning learning rate, so the "
        "held-out images differ and bdsweep uses its own."
    ),
    split="test",
    recipe=_RECIPE | {"epochs": 10, "select": "best"},
    dropout=0.5,
    scores=_build_score_table(
        ("custom", "resnet18:frozen", "vgg16:frozen", "resnet18:finetune", "vgg16:finetune"),
        {
            "footpath": [
                (0.8108, 0.7816, 0.785),
                (0.8514, 0.8506, 0.846),
                (0.8784, 0.8793, 0.876),
                (0.9054, 0.8793, 0.876),
                (0.9189, 0.9138, 0.912),
            ],
            "rickshaw": [
                (0.6784, None, None),
                (0.7136, None, None),
                (0.7437, None, None),
                (0.7990, None, None),
                (0.7638, None, None),
            ],
            "mango": [
                (0.8981, 0.9004, None),
                (0.9076, 0.9271, None),
                (None, 0.9165, None),
                (0.9984, 0.9967, None),
                (0.9970, 0.9970, None),
            ],
            "paddy": [
                (0.5404, 0.5289, None),
                (0.6700, 0.6772, None),
                (0.6057, 0.6015, None),
                (0.9325, 0.9310, None),
                (0.9279, 0.9230, None),
            ],
            "road": [
                (0.9254, 0.9118, 0.888),
                (0.9701, 0.9853, 0.982),
                (0.9701, 0.9853, 0.982),
                (1.0, 1.0, 1.0),
                (0.9851, 1.0, 1.0),
            ],
        },
    ),
)

SCRATCH = Paper(
    sweep="scratch",
    citation="Tables 2 to 6 of “Training a Custom CNN on Five Heterogeneous Image Datasets”",
    caveat=(
        "It splits by file, so the held-out images differ, and it gives both 5 and 10 epochs. "
        "What it calls transfer learning is bdsweep's frozen regime."
    ),
    split="val",
    recipe=_RECIPE | {"epochs": 5, "select": "last"},
    dropout=0,
    scores=_build_score_table(
        ("custom-lite", "resnet18:scratch", "vgg16:scratch", "resnet18:frozen", "vgg16:frozen"),
        {
            "footpath": [
                (0.7903, None, 0.7917),
                (0.6398, None, 0.6152),
                (0.5806, None, 0.4266),
                (0.8817, None, 0.8823),
                (0.8978, None, 0.8978),
            ],
            "road": [
                (0.8971, None, 0.8918),
                (0.8382, None, 0.8416),
                (0.7206, None, 0.6036),
                (0.9412, None, 0.9401),
                (0.8824, None, 0.8874),
            ],
            "mango": [
                (0.73, None, 0.73),
                (0.61, None, 0.62),
                (0.55, None, 0.55),
                (0.85, None, 0.85),
                (0.80, None, 0.80),
            ],
            "paddy": [
                (0.36, None, 0.37),
                (0.38, None, 0.39),
                (0.29, None, 0.29),
                (0.76, None, 0.76),
                (0.70, None, 0.71),
            ],
            "rickshaw": [
                (0.77, None, 0.77),
                (0.69, None, 0.69),
                (0.64, None, 0.64),
                (0.79, None, 0.79),
                (0.76, None, 0.76),
            ],
        },
    ),
)

PAPERS = (TRANSFER, SCRATCH)
