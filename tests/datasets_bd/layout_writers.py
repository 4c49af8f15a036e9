"""One synthetic dataset, written in each of the layouts that people publish."""

import csv
import io
import json
from dataclasses import dataclass
from xml.sax.saxutils import escape

import pyarrow as pa
import pyarrow.parquet as pq

from tests.datasets_bd.files import create_image, create_images

BOX = " 0.5 0.5 0.2 0.2\n"
LAYOUTS = {}
"""By name: a function from samples to files, and whether the layout keeps their split."""


@dataclass(frozen=True)
class SampleImage:
    id: str
    label: str
    split: str

    @property
    def name(self):
        return f"{self.id}.png"

    @property
    def data(self):
        return create_image(self.id)


def create_samples(classes=("cat", "dog", "owl"), count_per_class=4, id_format="p{}"):
    """Return one validation sample per class, and training samples for the rest."""
    count = len(classes)
    return [
        SampleImage(id_format.format(i), classes[i % count], "val" if i < count else "train")
        for i in range(count * count_per_class)
    ]


def register_layout(split):
    def register_builder(build):
        LAYOUTS[build.__name__.removeprefix("build_")] = build, split
        return build

    return register_builder


def build_image_files(samples, pattern):
    return {pattern.format(p=sample): sample.data for sample in samples}


def format_csv(*rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def list_classes(samples):
    return sorted({sample.label for sample in samples})


def group_by_split(samples):
    return [(split, [p for p in samples if p.split == split]) for split in ("train", "val")]


@register_layout(split=False)
def build_class_directories(samples):
    return build_image_files(samples, "{p.label}/{p.name}")


@register_layout(split=True)
def build_split_directories(samples):
    return build_image_files(samples, "{p.split}/{p.label}/{p.name}")


@register_layout(split=False)
def build_unlabelled_test(samples):
    return build_class_directories(samples) | create_images("test/x1.png", "test/x2.png")


@register_layout(split=False)
def build_unknown_test(samples):
    return build_image_files(samples, "train/{p.label}/{p.name}") | create_images(
        "test/unknown/x1.png"
    )


@register_layout(split=True)
def build_prediction_directory(samples):
    files = build_image_files(samples, "seg_{p.split}/seg_{p.split}/{p.label}/{p.name}")
    return files | create_images("seg_pred/seg_pred/x1.png")


@register_layout(split=True)
def build_separate_validation(samples):
    (_, train), (_, val) = group_by_split(samples)
    return build_class_directories(train) | build_image_files(val, "val/{p.label}/{p.name}")


@register_layout(split=False)
def build_uneven_depth(samples):
    shallow = list_classes(samples)[0]
    return {f"Fruit/{'Apple/' * (p.label != shallow)}{p.label}/{p.name}": p.data for p in samples}


@register_layout(split=False)
def build_repeated_directory(samples):
    return build_image_files(samples, "Pets/{p.label}/{p.name}") | build_image_files(
        samples, "copy/x/{p.label}/{p.name}"
    )


@register_layout(split=True)
def build_nested_repeat(samples):
    return build_split_directories(samples) | build_image_files(
        samples, "pets/{p.split}/{p.label}/{p.name}"
    )


@register_layout(split=False)
def build_directories_and_numbered_table(samples):
    rows = [(p.name, list_classes(samples).index(p.label), i % 2) for i, p in enumerate(samples)]
    return build_class_directories(samples) | {
        "meta.csv": format_csv(("image", "label", "camera"), *rows)
    }


@register_layout(split=True)
def build_directories_and_lists(samples):
    lists = {
        f"meta/{s}.txt": "".join(f"{p.label}/{p.id}\n" for p in ps)
        for s, ps in group_by_split(samples)
    }
    return build_image_files(samples, "images/{p.label}/{p.name}") | lists


@register_layout(split=False)
def build_parts_and_metadata(samples):
    files = {f"images_part_{1 + i % 2}/{p.name}": p.data for i, p in enumerate(samples)}
    rows = [(p.id, p.label, 20 + i % 3) for i, p in enumerate(samples)]
    return files | {"metadata.csv": format_csv(("image_id", "dx", "age"), *rows)}


@register_layout(split=True)
def build_tiny_imagenet(samples):
    (_, train), (_, val) = group_by_split(samples)
    files = build_image_files(train, "train/{p.label}/images/{p.name}") | build_image_files(
        val, "val/images/{p.name}"
    )
    for label in list_classes(samples):
        boxes = (f"{p.name}\t{i % 2}\t0\t7\t7\n" for i, p in enumerate(train) if p.label == label)
        files[f"train/{label}/{label}_boxes.txt"] = "".join(boxes)
    files["val/val_annotations.txt"] = "".join(f"{p.name}\t{p.label}\t0\t1\t7\t7\n" for p in val)
    return (
        files
        | create_images("test/images/x1.png")
        | {"wnids.txt": "\n".join(list_classes(samples))}
    )


@register_layout(split=False)
def build_competition(samples):
    hidden = [f"x{i}" for i in range(2 * len(samples))]
    return {
        **build_image_files(samples, "train_images/{p.name}"),
        **create_images(*(f"test_images/{name}.png" for name in hidden)),
        "train.csv": format_csv(("id_code", "diagnosis"), *((p.id, p.label) for p in samples)),
        "test.csv": format_csv(["id_code"], *([name] for name in hidden)),
        "sample_submission.csv": format_csv(
            ("id_code", "diagnosis"), *((name, 0) for name in hidden)
        ),
    }


@register_layout(split=True)
def build_indexed_table_with_a_split(samples):
    rows = [(i, p.id, p.label, p.split) for i, p in enumerate(reversed(samples))]
    return build_image_files(samples, "{p.name}") | {
        "all.csv": format_csv(("", "id", "breed", "set"), *rows)
    }


def format_one_hot_table(samples, classes, heading):
    rows = [(p.name, *(f" {int(p.label == c)}" for c in classes)) for p in samples]
    return format_csv((heading, *(f" {c}" for c in classes)), *rows)


@register_layout(split=False)
def build_one_hot(samples):
    text = format_one_hot_table(samples, list_classes(samples), "image").replace(" 1,", "1.0,")
    return build_image_files(samples, "images/{p.name}") | {"truth.csv": text}


@register_layout(split=True)
def build_roboflow_classes(samples):
    classes = list_classes(samples)
    tables = {
        f"{s}/_classes.csv": format_one_hot_table(ps, classes, "filename")
        for s, ps in group_by_split(samples)
    }
    return build_image_files(samples, "{p.split}/{p.name}") | tables


@register_layout(split=True)
def build_text_lists(samples):
    lists = {
        f"{s}.txt": "".join(f"my images/{p.name} {p.label}\n" for p in ps)
        for s, ps in group_by_split(samples)
    }
    return build_image_files(samples, "my images/{p.name}") | lists


@register_layout(split=True)
def build_hub_metadata(samples):
    files = build_image_files(samples, "{p.split}/{p.name}")
    for split, split_samples in group_by_split(samples):
        rows = [(p.name, f"Photo {p.id}", p.label) for p in split_samples]
        files[f"{split}/metadata.csv"] = format_csv(("file_name", "text", "label"), *rows)
    return files


@register_layout(split=False)
def build_json_lines(samples):
    lines = [json.dumps({"file_name": p.name, "label": p.label, "size": [8, 8]}) for p in samples]
    return build_image_files(samples, "train/{p.name}") | {"train/metadata.jsonl": "\n".join(lines)}


@register_layout(split=False)
def build_json_pairs(samples):
    return build_image_files(samples, "{p.name}") | {
        "truth.json": json.dumps({p.name: p.label for p in samples})
    }


def encode_parquet(images, labels, classes):
    features = {"image": {"_type": "Image"}, "label": {"names": classes, "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    images = pa.array(images, pa.struct({"bytes": pa.binary(), "path": pa.string()}))
    buffer = io.BytesIO()
    pq.write_table(pa.table({"image": images, "label": labels}, metadata=metadata), buffer)
    return buffer.getvalue()


@register_layout(split=True)
def build_parquet(samples):
    classes = list_classes(samples)[::-1]
    hidden = encode_parquet([{"bytes": create_image("x"), "path": None}], [-1], classes)
    files = {"data/test-00000-of-00001.parquet": hidden, "README.md": "Synthetic."}
    for split, split_samples in group_by_split(samples):
        images = [
            {"bytes": p.data, "path": "same.png" if split == "val" else None} for p in split_samples
        ]
        labels = [classes.index(p.label) for p in split_samples]
        files[f"data/{split}-00000-of-00001.parquet"] = encode_parquet(images, labels, classes)
    return files


def format_coco(samples, classes):
    images = [{"id": i, "file_name": p.name} for i, p in enumerate(samples)]
    boxes = [
        {"image_id": i, "category_id": 1 + classes.index(p.label), "segmentation": [[0, 1, 2.5]]}
        for i, p in enumerate(samples)
    ]
    categories = [{"id": i, "name": name} for i, name in enumerate(["things", *classes])]
    return json.dumps(
        {"info": {}, "images": images, "annotations": boxes, "categories": categories}
    )


@register_layout(split=True)
def build_coco(samples):
    classes = list_classes(samples)
    files = {
        f"annotations/instances_{s}.json": format_coco(ps, classes)
        for s, ps in group_by_split(samples)
    }
    return files | build_image_files(samples, "images/{p.name}")


@register_layout(split=True)
def build_roboflow_coco(samples):
    classes = list_classes(samples)
    files = {
        f"{s}/_annotations.coco.json": format_coco(ps, classes) for s, ps in group_by_split(samples)
    }
    return files | build_image_files(samples, "{p.split}/{p.name}")


def format_voc(name, *classes):
    part = "<part><name>head</name></part>"
    objects = "".join(f"<object><name>{escape(c)}</name>{part}</object>" for c in classes)
    return f"<annotation><filename>{name}</filename>{objects}</annotation>"


@register_layout(split=True)
def build_voc(samples):
    files = {f"Annotations/{p.id}.xml": format_voc("renamed.png", p.label) for p in samples}
    for split, split_samples in [*group_by_split(samples), ("trainval", samples)]:
        files[f"ImageSets/Main/{split}.txt"] = "\n".join(p.id for p in split_samples)
    masks = create_images(f"SegmentationClass/{samples[0].id}.gif")
    return files | masks | build_image_files(samples, "JPEGImages/{p.name}")


def create_yolo_labels(samples, pattern):
    return {pattern.format(p=p): f"{list_classes(samples).index(p.label)}{BOX}" for p in samples}


@register_layout(split=True)
def build_yolo_lists(samples):
    files = build_image_files(samples, "images/{p.name}") | create_yolo_labels(
        samples, "labels/{p.id}.txt"
    )
    for name, (_, split_samples) in zip(("a.txt", "b.txt"), group_by_split(samples), strict=True):
        files[name] = "".join(f"data/images/{p.name}\n" for p in split_samples)
    names = json.dumps(list_classes(samples))
    return files | {"data.yaml": f"train: a.txt\nval: ./b.txt\nnames: {names}\n"}


@register_layout(split=True)
def build_darknet(samples):
    files = build_image_files(samples, "{p.split}/{p.name}") | create_yolo_labels(
        samples, "{p.split}/{p.id}.txt"
    )
    names = {f"{s}/_darknet.labels": "\n".join(list_classes(samples)) for s in ("train", "val")}
    return files | names | create_images("test/x1.png")
