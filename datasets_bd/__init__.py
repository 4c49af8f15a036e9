"""Turn image sources into prepared datasets: read, decode once, group duplicates, split.

`preparation` passes each image through `sources` (list it), `layouts` (label it), `images` (decode
it) and `duplicates` (group it) into the `store`. `catalog` resolves dataset names, and `splitting`
assigns the splits.

Names are imported lazily, so that listing datasets imports no numerical library, and importing
`system` imports no other sub-package.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from datasets_bd.builtin.mendeley import fetch_dataset
    from datasets_bd.builtin.synthetic import draw_archives, draw_demo
    from datasets_bd.builtin_registry import BUILTIN, BuiltinDataset
    from datasets_bd.catalog import add, check_dataset, get_source_stem, open_dataset
    from datasets_bd.dataset import Dataset
    from datasets_bd.errors import DataError
    from datasets_bd.images.decoding import decode
    from datasets_bd.inspection.description import DatasetDescription, describe_dataset
    from datasets_bd.inventory import DatasetSummary, list_datasets, remove_dataset
    from datasets_bd.options import ReadOptions, Split
    from datasets_bd.sources.streaming import stream_images
    from datasets_bd.splitting.partition import Partition
    from datasets_bd.store.records import get_home_directory
    from datasets_bd.system.progress import ProgressCallback

__all__ = [
    "BUILTIN",
    "BuiltinDataset",
    "DataError",
    "Dataset",
    "DatasetDescription",
    "DatasetSummary",
    "Partition",
    "ProgressCallback",
    "ReadOptions",
    "Split",
    "add",
    "check_dataset",
    "decode",
    "describe_dataset",
    "draw_archives",
    "draw_demo",
    "fetch_dataset",
    "get_home_directory",
    "get_source_stem",
    "list_datasets",
    "open_dataset",
    "remove_dataset",
    "stream_images",
]

_LAZY = {
    "BUILTIN": "builtin_registry",
    "BuiltinDataset": "builtin_registry",
    "DataError": "errors",
    "Dataset": "dataset",
    "DatasetDescription": "inspection.description",
    "DatasetSummary": "inventory",
    "Partition": "splitting.partition",
    "ProgressCallback": "system.progress",
    "ReadOptions": "options",
    "Split": "options",
    "add": "catalog",
    "check_dataset": "catalog",
    "decode": "images.decoding",
    "describe_dataset": "inspection.description",
    "draw_archives": "builtin.synthetic",
    "draw_demo": "builtin.synthetic",
    "fetch_dataset": "builtin.mendeley",
    "get_home_directory": "store.records",
    "get_source_stem": "catalog",
    "list_datasets": "inventory",
    "open_dataset": "catalog",
    "remove_dataset": "inventory",
    "stream_images": "sources.streaming",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
