import pickle

import numpy as np
import pytest

import datasets_bd
from datasets_bd import decode, open_dataset
from tests.datasets_bd.files import (
    add_files,
    create_images,
    create_two_classes,
    get_column,
    start_python,
    write_files,
)

COMMANDS = {
    "open": lambda: open_dataset("data", image_size=8),
    "show": lambda: datasets_bd.describe_dataset("data"),
    "remove": lambda: datasets_bd.remove_dataset("data"),
}


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_lease_keeps_a_build_until_it_is_released(tmp_path, command):
    files = create_two_classes(3)
    dataset = pickle.loads(pickle.dumps(add_files(tmp_path, files)))
    build_directory = dataset.directory
    write_files(tmp_path, create_images("cat/new.png"))
    command()
    for image_size in (8, 12):
        expected = [decode(files[path], image_size) for path in get_column(dataset, "label")]
        assert np.array_equal(np.load(dataset.pixels(image_size)), expected)
    del dataset
    datasets_bd.list_datasets()
    assert not build_directory.exists()


def test_lease_of_another_process_keeps_a_build_until_it_is_killed(tmp_path, home_directory):
    build_directory = add_files(tmp_path, create_two_classes(2)).directory
    code = "import datasets_bd; d = datasets_bd.open_dataset('data'); print(flush=True); input()"
    with start_python(code) as process:
        process.stdout.readline()
        datasets_bd.remove_dataset("data")
        assert datasets_bd.list_datasets() == []
        assert (build_directory / "pixels-8.npy").exists()
        process.kill()
    datasets_bd.list_datasets()
    assert not build_directory.parent.exists()
    assert not list(home_directory.glob("leases/*"))
