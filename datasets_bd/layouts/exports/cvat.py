"""CVAT for images: an `annotations.xml` with the tags and shapes of each `<image>`."""

import re
from collections import defaultdict
from xml.etree.ElementTree import Element

from datasets_bd.layouts.exports.records import ExportRecord, build_table_file, create_export_error
from datasets_bd.layouts.names import LiteralLabels, parse_split_name
from datasets_bd.layouts.resolver import ImageResolver
from datasets_bd.layouts.tables.table_file import ExportMetadata, TableFile
from datasets_bd.layouts.xml_elements import iter_elements, report_xml_errors
from datasets_bd.sources.file import SourceFile

MAX_BYTES = 10**9

_TOOL = "CVAT"
_TAG, _SHAPE = "tag", "shape"
_ROOT = re.compile(rb"<annotations[\s>].*<(version|meta|image|track)[\s>]", re.DOTALL)


def is_export(file: SourceFile, resolver: ImageResolver) -> bool:
    return file.name.lower().endswith(".xml") and bool(_ROOT.search(file.read_ascii_prefix(4096)))


def read_export(file: SourceFile, resolver: ImageResolver) -> TableFile:
    """The columns are `tag`, `shape`, each attribute of those, and the subset as `split`.

    The label is the first that varies of the tags, their attributes and the shapes.
    """
    records = []
    attributes: dict[str, dict[str, None]] = {_TAG: {}, _SHAPE: {}}
    with report_xml_errors(file):
        for tags, element in iter_elements(file, MAX_BYTES):
            if tags == ["track"]:
                cause = "it has tracks, as 'CVAT for video' writes them"
                raise create_export_error(file, _TOOL, cause, "Export it as 'CVAT for images'")
            if tags == ["image"]:
                records.append(_parse_image(element, attributes, file, resolver))

    def count_values(heading: str) -> int:
        return len({record.cells.get(heading) for record in records} - {None})

    kinds = [kind for kind in (_TAG, _SHAPE) if count_values(kind)]
    if not kinds:
        raise create_export_error(file, _TOOL, "no image has a tag or a shape", "Annotate them")
    choices = [[_TAG], list(attributes[_TAG]), [_SHAPE], list(attributes[_SHAPE])]
    varying = (
        [heading for heading in headings if count_values(heading) > 1] for headings in choices
    )
    label_headings = next(filter(None, varying), kinds[:1])
    notes = []
    if _SHAPE not in label_headings and count_values(_SHAPE) > 1:
        notes.append(f"{file.name} also has shapes. For their classes, give --label-column shape.")
    for record in records:
        record.cells.update({kind: LiteralLabels([]) for kind in kinds if kind not in record.cells})
    region_headings = [_SHAPE, *attributes[_SHAPE]]
    return build_table_file(
        file, records, ExportMetadata(_TOOL, label_headings, region_headings, notes=notes)
    )


def _parse_image(
    element: Element,
    attributes: dict[str, dict[str, None]],
    file: SourceFile,
    resolver: ImageResolver,
) -> ExportRecord:
    """Add the names of the image's attributes to `attributes`, under the kind of their owner."""
    name, subset = element.get("name", ""), element.get("subset", "")
    values: dict[str, set[str]] = defaultdict(set)
    for child in element:
        kind = _TAG if child.tag == "tag" else _SHAPE
        if not (label := child.get("label", "").strip()):
            raise ValueError(f"a <{child.tag}> of the image '{name}' has no label")
        values[kind].add(label)
        for attribute in child.iterfind("attribute"):
            heading, value = attribute.get("name", ""), (attribute.text or "").strip()
            if heading in (_TAG, _SHAPE, "split"):
                heading = f"{kind} {heading}"
            if heading and value not in ("", "__undefined__"):
                values[heading].add(value)
                attributes[kind][heading] = None
    cells: dict[str, str] = {heading: LiteralLabels(sorted(v)) for heading, v in values.items()}
    if subset:
        cells["split"] = subset
    image = resolver.find_image(
        name, file, parse_split_name(subset), filter(None, [subset, "images"])
    )
    return ExportRecord(name, image, cells)
