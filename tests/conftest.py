import os
import shutil
from pathlib import Path

import pytest

from tests.drawing import draw_image_directory

SYNTHETIC_SOURCE_NAME = "tints"

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# A timeout of 2**31 ms or more overflows in `selectors` whenever a connection is slow to open.
for variable in os.environ.keys() & {"HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"}:
    os.environ[variable] = str(min(int(os.environ[variable]), 2_000_000))


@pytest.fixture(scope="session", autouse=True)
def session_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BDSWEEP_HOME", str(home))
        yield home


@pytest.fixture(scope="module", autouse=True)
def isolated_datasets(session_home):
    """Modules share caches, but not dataset names: a name that is taken would get a suffix."""
    yield
    for directory in [*session_home.glob("datasets/*"), *session_home.glob("corrections")]:
        if directory.name != SYNTHETIC_SOURCE_NAME:
            shutil.rmtree(directory)


@pytest.fixture(scope="session")
def real_images():
    if "BDSWEEP_PHOTOS" not in os.environ:
        pytest.skip("BDSWEEP_PHOTOS is not set to a directory of real images")
    return Path(os.environ["BDSWEEP_PHOTOS"])


@pytest.fixture(scope="session")
def synthetic_source(tmp_path_factory):
    """A synthetic dataset of 90 images, with train, val and test directories."""
    return draw_image_directory(tmp_path_factory.mktemp("sources") / SYNTHETIC_SOURCE_NAME)


def selects_gpu_tests(config):
    return config.option.markexpr.startswith("gpu")


def pytest_configure(config):
    if not selects_gpu_tests(config):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def pytest_ignore_collect(collection_path, config):
    """A GPU machine may lack the dependencies that the other test modules import."""
    if selects_gpu_tests(config) and collection_path.match("test_*.py"):
        return "pytestmark = pytest.mark.gpu" not in collection_path.read_text()
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "first_grid" in item.fixturenames:
            item.add_marker("ray")
        elif "real_images" in item.fixturenames:
            item.add_marker("slow")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no CUDA device")
