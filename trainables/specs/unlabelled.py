"""Images without labels, on which a student learns from its teacher's outputs alone."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from trainables.artifacts.blobs import Blob, get_cache_path
from trainables.artifacts.image_array import ImageArray


@dataclass(frozen=True)
class UnlabelledImages:
    """Its files are blobs, which every machine keeps in its blob cache under these names."""

    source_id: str
    """A hash of all the source's images. It is the same in every fold."""
    subset_id: str
    """A hash of the images that one partition may train on."""
    image_count: int
    """The size of that subset."""
    index: str
    """The subset's `rows` in both pixel arrays, and the `digests` of `teacher_pixels`."""
    student_pixels: str
    teacher_pixels: str

    @property
    def blobs(self) -> list[Blob]:
        names = (self.index, self.student_pixels, self.teacher_pixels)
        return [Blob(name, get_cache_path(name)) for name in names]

    def read_rows(self) -> NDArray[np.int64]:
        from safetensors.numpy import load_file

        return load_file(get_cache_path(self.index))["rows"]

    def read_teacher_images(self) -> ImageArray:
        from safetensors.numpy import load_file

        digests = load_file(get_cache_path(self.index))["digests"]
        return ImageArray(get_cache_path(self.teacher_pixels), digests)

    def map_student_pixels(self) -> NDArray[np.uint8]:
        pixels: NDArray[np.uint8] = np.load(get_cache_path(self.student_pixels), mmap_mode="r")
        return pixels
