"""Pack synthetic images in the known or assumed layout of each built-in dataset's download."""

import io
import zipfile
from collections.abc import Callable, Mapping

from PIL import Image

from datasets_bd.builtin.synthetic import drawings
from datasets_bd.builtin.synthetic.drawings import Random

Files = dict[str, bytes]


def encode_jpeg(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=90)
    return buffer.getvalue()


def create_zip(files: Mapping[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data)  # a fixed date, so fixed bytes
    return buffer.getvalue()


def _create_footpath_archives(rng: Random) -> Files:
    return {
        f"{name}.zip": create_zip(
            {
                f"{name}/IMG_{i:04}.jpg": encode_jpeg(drawings.draw_footpath(rng, is_encroached))
                for i in range(count)
            }
        )
        for name, is_encroached, count in (("Encroached", True, 44), ("Unencroached", False, 36))
    }


def _create_rickshaw_archives(rng: Random) -> Files:
    files = {"classes.txt": b"auto\nnon-auto\n"}
    for i in range(80):
        image, boxes = drawings.draw_street(rng, auto=i % 2 == 0)
        lines = (f"{class_id} {x:.4f} {y:.4f} {w:.4f} {h:.4f}\n" for class_id, x, y, w, h in boxes)
        files[f"images/{i:04}.jpg"] = encode_jpeg(image)
        files[f"labels/{i:04}.txt"] = "".join(lines).encode()
    wrapped = {f"rickshaw_labeled_images/{name}": data for name, data in files.items()}
    return {"rickshaw_labeled_images.zip": create_zip(wrapped)}


def _create_mango_archives(rng: Random) -> Files:
    directories: dict[str, Files] = {
        "MangoOriginal": {},
        "MangoRealVirtual": {},
        "MangoAugmented": {},
    }
    for variety, name in enumerate(("Amrapali", "Banana Mango", "Bari-4")):
        for _ in range(26):
            image = drawings.draw_mango(rng, variety)
            versions = image, image.point(lambda v: v * 0.9), drawings.augment_image(rng, image)
            for (directory, files), version in zip(directories.items(), versions, strict=True):
                files[f"{directory}/{name}/{name}_{rng.randint(10**6, 10**7)}.jpg"] = encode_jpeg(
                    version
                )
    inner_archives = {
        f"MangoImageBD/{directory}.zip": create_zip(files)
        for directory, files in directories.items()
    }
    return {"MangoImageBD.zip": create_zip(inner_archives)}


def _create_paddy_archives(rng: Random) -> Files:
    spellings = {"BD70": "Bd70", "Bd30": "BD-30", "Binadhan07": "Binadhan-7", "Br22": "BR 22"}
    originals, augmented_files = {}, {}
    for variety, (name, alias) in enumerate(spellings.items()):
        for i in range(20):
            image = drawings.draw_grain(rng, variety)
            originals[f"Original/{name}/{i + 1}.jpg"] = encode_jpeg(image)
            augmented_files[f"Augmented/{alias}/{20 - i}.jpg"] = encode_jpeg(
                drawings.augment_image(rng, image)
            )
    return {"Original.zip": create_zip(originals), "Augmented.zip": create_zip(augmented_files)}


def _create_road_archives(rng: Random) -> Files:
    return {
        f"{name}.zip": create_zip(
            {f"{i:03}.jpg": encode_jpeg(drawings.draw_road(rng, damaged)) for i in range(count)}
        )
        for name, damaged, count in (("Damaged_Roads", True, 52), ("Good_Roads", False, 28))
    }


ARCHIVE_FACTORIES: Mapping[str, Callable[[Random], Files]] = {
    "footpath": _create_footpath_archives,
    "rickshaw": _create_rickshaw_archives,
    "mango": _create_mango_archives,
    "paddy": _create_paddy_archives,
    "road": _create_road_archives,
}
