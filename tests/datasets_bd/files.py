"""Real files for the tests to read."""

import io
import subprocess
import sys
import tarfile
import zipfile
import zlib

import numpy as np
from PIL import Image

import datasets_bd
from datasets_bd.builtin.synthetic.archives import create_zip
from datasets_bd.options import SPLITS


def encode_image(image, image_format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


def create_image(key, size=8):
    """Return a PNG of noise that is different for every `key`."""
    rng = np.random.RandomState(zlib.crc32(str(key).encode()))
    return encode_image(Image.fromarray(rng.randint(0, 256, (size, size, 3), np.uint8)))


def create_images(*names):
    return {name: create_image(name) for name in names}


def create_two_classes(count=10):
    return create_images(*(f"{label}/{i}.png" for label in ("cat", "dog") for i in range(count)))


def write_files(directory, files):
    for name, data in files.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data.encode() if isinstance(data, str) else data)
    return directory


def create_text_zip(files):
    return create_zip(
        {n: data.encode() if isinstance(data, str) else data for n, data in files.items()}
    )


def create_legacy_zip(files, encoding):
    """A zip as Windows writes it: names in the local encoding, and no flag that says which."""

    class Member(zipfile.ZipInfo):
        def _encodeFilenameFlags(self):
            return self.filename.encode(encoding), self.flag_bits & ~0x800

    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            archive.writestr(Member(name), data)
    return buffer.getvalue()


def create_tar(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def start_python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def add_files(directory, files, name="data", **options):
    return datasets_bd.add(name, [write_files(directory, files)], image_size=8, **options)


def get_column(dataset, name):
    table = dataset.manifest.table
    return dict(zip(table["path"].to_pylist(), table[name].to_pylist(), strict=True))


def get_labels_by_path(dataset):
    paths = dataset.manifest.table["path"].to_pylist()
    return dict(zip(paths, dataset.manifest.format_labels(dataset.classes), strict=True))


def get_source_splits(dataset):
    return {path: SPLITS[s] if s >= 0 else None for path, s in get_column(dataset, "given").items()}


def get_groups(dataset):
    """The groups of more than one image, as sets of paths."""
    members = {}
    for path, group in get_column(dataset, "group").items():
        members.setdefault(group, set()).add(path)
    return {frozenset(paths) for paths in members.values() if len(paths) > 1}


def get_splits_by_path(partition):
    return {row["path"]: row["split"] for row in partition.build_sample_table().to_pylist()}


def create_tagged_images(tags_by_path):
    """Images, and a table with a 0/1 column for each class. Tags are separated by `;`."""
    tag_sets = {path: set(filter(None, tags.split(";"))) for path, tags in tags_by_path.items()}
    classes = sorted(set().union(*tag_sets.values()))
    rows = [
        [path, *(str(int(name in tags)) for name in classes)] for path, tags in tag_sets.items()
    ]
    table = "\n".join(map(",".join, [["image", *classes], *rows]))
    return create_images(*tags_by_path) | {"labels.csv": table}


def cycle_tags(*tags, count=24):
    return {f"{index}.png": tags[index % len(tags)] for index in range(count)}
