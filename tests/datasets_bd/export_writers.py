"""One synthetic dataset, written as each annotation tool and Hub convention writes it."""

import io
import json
from urllib.parse import quote
from xml.sax.saxutils import quoteattr

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from datasets_bd import ReadOptions
from datasets_bd.options import SPLITS
from datasets_bd.preparation.source_listing import list_images
from datasets_bd.sources.reader import open_reader
from datasets_bd.store.records import DatasetOrigin
from tests.datasets_bd.files import create_image, create_tar, write_files
from tests.datasets_bd.layout_writers import (
    BOX,
    build_image_files,
    format_coco,
    format_csv,
    format_voc,
    group_by_split,
    list_classes,
)

LABEL_STUDIO_INFO = {"contributor": "Label Studio"}


def read_listing(directory, files, **options):
    """Label the images without preparing them."""
    origin = DatasetOrigin((str(write_files(directory, files)),), reading=ReadOptions(**options))
    with open_reader() as reader:
        return list_images(reader, "data", origin)


def get_labels(listing):
    return {item.file.stem: item.label for item in listing.items}


def get_splits(listing):
    return {
        i.file.stem: SPLITS[i.source_split] if i.source_split >= 0 else None for i in listing.items
    }


def create_result(*names, control="choice", result_type="choices"):
    value = {result_type: list(names)} | ({} if result_type == "choices" else {"x": 1, "y": 1})
    return {"from_name": control, "to_name": "image", "type": result_type, "value": value}


def create_task(url, *annotations, **data):
    """Each annotation is a list of results, or an object."""
    annotations = [a if isinstance(a, dict) else {"result": a} for a in annotations]
    return {"id": 1, "annotations": annotations, "data": {"image": url, **data}, "updated_by": 1}


def create_flat_record(url, annotator=1, **results):
    bookkeeping = {"annotation_id": 7, "annotator": annotator, "id": 1, "lead_time": 2.5}
    return bookkeeping | {"image": url} | results


def format_flat_csv(records):
    headings = sorted({heading for record in records for heading in record})
    rows = [[record.get(heading, "") for heading in headings] for record in records]
    return format_csv(
        headings,
        *([json.dumps(c) if isinstance(c, dict | list) else c for c in row] for row in rows),
    )


def format_cvat(*images):
    """Each image is its attributes and its child elements."""
    elements = "".join(f"<image {attributes}>{children}</image>" for attributes, children in images)
    return f"<annotations><version>1.1</version><meta><task/></meta>{elements}</annotations>"


def encode_table(stems, features=None, **columns):
    """A Parquet file with an embedded image for each of `stems`."""
    images = [{"bytes": create_image(stem), "path": f"{stem}.png"} for stem in stems]
    metadata = features and {"huggingface": json.dumps({"info": {"features": features}})}
    buffer = io.BytesIO()
    pq.write_table(pa.table({"image": images, **columns}, metadata=metadata), buffer)
    return buffer.getvalue()


def describe_class_label(*names):
    return {"_type": "ClassLabel", "names": names}


def format_card(**header):
    return f"---\n{yaml.safe_dump(header, allow_unicode=True)}---\n# A dataset\n"


def get_upload_url(sample):
    return f"/data/upload/3/0a1b2c3d-{sample.name.replace(' ', '_')}"


def get_local_url(sample):
    return f"/data/local-files/?d={quote(f'home/my images/{sample.name}')}"


def build_label_studio_json(samples):
    tasks = [
        create_task(get_upload_url(p), [create_result(p.label)], split=p.split) for p in samples
    ]
    return build_image_files(samples, "{p.name}") | {"project-3.json": json.dumps(tasks)}


def build_label_studio_json_min(samples):
    records = [
        create_flat_record(get_local_url(p), i % 2, kind=p.label) for i, p in enumerate(samples)
    ]
    return build_image_files(samples, "my images/{p.name}") | {"result.json": json.dumps(records)}


def build_label_studio_csv(samples):
    records = [
        create_flat_record(get_local_url(p), i % 2, choice=p.label) for i, p in enumerate(samples)
    ]
    return build_image_files(samples, "my images/{p.name}") | {
        "result.csv": format_flat_csv(records)
    }


def build_label_studio_coco(samples):
    document = json.loads(format_coco(samples, list_classes(samples))) | {"info": LABEL_STUDIO_INFO}
    for image, sample in zip(document["images"], samples, strict=True):
        image["file_name"] = get_local_url(sample)
    return build_image_files(samples, "images/{p.name}") | {"result.json": json.dumps(document)}


def build_label_studio_yolo(samples):
    classes = list_classes(samples)
    categories = [{"id": 2 * i, "name": name} for i, name in enumerate(classes)][::-1]
    files = {
        f"labels/0a1b2c3d__{quote(p.id)}.txt": f"{2 * classes.index(p.label)}{BOX}" for p in samples
    }
    files["classes.txt"] = "\n".join(classes[::-1])
    files["notes.json"] = json.dumps({"categories": categories, "info": LABEL_STUDIO_INFO})
    return files | build_image_files(samples, "images/{p.name}")


def build_cvat(samples):
    images = (
        (f'name="{p.name}" subset="{p.split.title()}"', f"<tag label={quoteattr(p.label)}/>")
        for p in samples
    )
    files = {f"images/{p.split.title()}/{p.name}": p.data for p in samples}
    return files | {"annotations.xml": format_cvat(*images)}


def build_voc_tags(samples):
    files = {f"Annotations/{p.id}.xml": format_voc(p.name) for p in samples}
    for split, members in group_by_split(samples):
        files[f"ImageSets/Main/{split}.txt"] = "\n".join(p.id for p in members)
        for name in ("background", *list_classes(samples)):
            lines = (f"{p.id} {1 if p.label == name else -1: d}\n" for p in members)
            files[f"ImageSets/Main/{name}_{split}.txt"] = "".join(lines)
    return files | build_image_files(samples, "JPEGImages/{p.name}")


def build_datumaro(samples):
    classes = list_classes(samples)
    files = build_image_files(samples, "images/{p.split}/{p.name}")
    for split, members in group_by_split(samples):
        items = [
            {"id": p.id, "annotations": [{"type": "label", "label_id": classes.index(p.label)}]}
            for p in members
        ]
        categories = {"label": {"labels": [{"name": name} for name in classes]}}
        files[f"annotations/{split}.json"] = json.dumps({"categories": categories, "items": items})
    return files


def build_fiftyone_labels(samples):
    classes = list_classes(samples)[::-1]
    files = build_image_files(samples, "{p.split}/data/{p.name}")
    for split, members in group_by_split(samples):
        labels = {p.id: classes.index(p.label) for p in members}
        files[f"{split}/labels.json"] = json.dumps({"classes": classes, "labels": labels})
    return files


def build_fiftyone_samples(samples):
    records = [
        {
            "filepath": f"data/{p.name}",
            "tags": [p.split, "checked"],
            "ground_truth": {"_cls": "Classification", "label": p.label},
            "predictions": {"_cls": "Classification", "label": samples[i // 2].label},
        }
        for i, p in enumerate(samples)
    ]
    return build_image_files(samples, "data/{p.name}") | {
        "samples.json": json.dumps({"samples": records})
    }


def build_unpacked_shards(samples):
    classes = list_classes(samples)
    files = {f"{p.split}/{p.id}.cls": str(classes.index(p.label)) for p in samples}
    files |= {f"{p.split}/{p.id}.json": json.dumps({"width": 8}) for p in samples}
    return (
        files
        | build_image_files(samples, "{p.split}/{p.name}")
        | {"classnames.txt": "\n".join(classes)}
    )


def build_webdataset(samples):
    classes, shards = list_classes(samples), {}
    for i, p in enumerate(samples):
        members = shards.setdefault(f"pets-{p.split}-{i % 2:06}.tar", {})
        members |= {
            p.name: p.data,
            f"{p.id}.cls": b"%d" % classes.index(p.label),
            f"{p.id}.txt": b"A pet",
        }
    return {name: create_tar(members) for name, members in shards.items()} | {
        "classnames.txt": "\n".join(classes)
    }


def build_hub_card(samples):
    classes = list_classes(samples)[::-1]
    files = {
        f"{name}.parquet": encode_table(
            [p.id for p in members], label=[classes.index(p.label) for p in members]
        )
        for name, (_, members) in zip("ab", group_by_split(samples), strict=True)
    }
    data_files = [{"split": "train", "path": "a.*"}, {"split": "dev", "path": ["b.parquet"]}]
    label = {"name": "label", "dtype": {"class_label": {"names": dict(enumerate(classes))}}}
    card = format_card(
        configs=[{"config_name": "default", "data_files": data_files}],
        dataset_info={"features": [{"name": "image", "dtype": "image"}, label]},
    )
    return files | {"README.md": card}


def build_fastai(samples):
    rows = [(p.name, p.label, p.split == "val") for p in samples]
    return build_image_files(samples, "{p.name}") | {
        "items.csv": format_csv(("fname", "kind", "is_valid"), *rows)
    }


def build_yolo_directories(samples):
    classes, directories = list_classes(samples), {"train": "north", "val": "south"}
    files = {f"images/{directories[p.split]}/{p.name}": p.data for p in samples}
    files |= {
        f"labels/{directories[p.split]}/{p.id}.txt": f"{classes.index(p.label)}{BOX}"
        for p in samples
    }
    paths = "train: /content/pets/images/north\nval: [../images/south/]\ntest: ../test/images\n"
    return files | {"data.yaml": f"{paths}names: {json.dumps(classes)}\n"}


EXPORT_LAYOUTS = {
    build.__name__.removeprefix("build_"): (build, has_split)
    for has_split, builders in {
        False: (
            *(build_label_studio_json_min, build_label_studio_csv),
            *(build_label_studio_coco, build_label_studio_yolo),
        ),
        True: (
            *(build_label_studio_json, build_cvat, build_voc_tags, build_datumaro),
            *(build_fiftyone_labels, build_fiftyone_samples, build_unpacked_shards),
            *(build_webdataset, build_hub_card, build_fastai, build_yolo_directories),
        ),
    }.items()
    for build in builders
}
"""In the form of `LAYOUTS`."""
