"""Convert the exports of annotation tools to tables.

Each module reads one format into `records`. The options and rules of tables then apply: the label
column, the split column and the columns of ids.
"""

from datasets_bd.layouts.exports import cvat, datumaro, fiftyone, label_studio, webdataset
from datasets_bd.layouts.resolver import ImageResolver
from datasets_bd.layouts.tables.table_file import TableFile
from datasets_bd.sources.file import SourceFile

_FORMATS = (cvat, datumaro, fiftyone, label_studio)


def read_exports(
    files: list[SourceFile], resolver: ImageResolver
) -> tuple[list[TableFile], set[str]]:
    """Return the tables of the exports among `files`, and the paths of the files that they use."""
    table_files, used_paths = webdataset.read_shards(files, resolver)
    stems = {image.stem for image in resolver.images}
    for file in files:
        if file.path in used_paths or file.stem in stems or ".parquet" in file.path:
            continue
        if not (file.size and file.name.lower().endswith((".json", ".xml", ".csv", ".tsv"))):
            continue
        for module in _FORMATS:
            if module.is_export(file, resolver):
                table_files.append(module.read_export(file, resolver))
                used_paths.add(file.path)
                break
    return table_files, used_paths
