import pytest

from datasets_bd.store.manifest import ImageManifest
from datasets_bd.store.migration import migrate_manifest
from tests.datasets_bd.files import add_files, create_image, create_two_classes


@pytest.mark.parametrize("missing_columns", [["duplicate_id"], ["source_label", "duplicate_id"]])
def test_migrate_manifest_keeps_the_hash_and_matches_identical_files(tmp_path, missing_columns):
    files = create_two_classes(3) | {"dog/copy.png": create_image("cat/0.png")}
    dataset = add_files(tmp_path, files)
    migrated = ImageManifest(migrate_manifest(dataset.manifest.table.drop_columns(missing_columns)))
    assert migrated.table.equals(dataset.manifest.table)
    assert migrated.compute_content_hash(dataset.classes, None) == dataset.content_hash
    assert len(set(migrated.get_duplicate_ids())) == 6
