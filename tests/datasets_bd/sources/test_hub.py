"""`hf://` sources, against a mock Hub server on loopback."""

import hashlib
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants

import datasets_bd
from datasets_bd import DataError, open_dataset
from tests.datasets_bd.export_writers import build_hub_card
from tests.datasets_bd.files import add_files
from tests.datasets_bd.layout_writers import build_parquet, build_split_directories, create_samples

ADDRESS = "hf://datasets/someone/pets"


def compute_sha1(data):
    return hashlib.sha1(data).hexdigest()


def resolve_loopback_only(host, *arguments, resolve=socket.getaddrinfo, **options):
    assert host == "127.0.0.1"
    return resolve(host, *arguments, **options)


class MockHubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        files = self.server.files
        commit = compute_sha1(repr(files).encode())
        path = unquote(urlsplit(self.path).path)
        self.server.requests.append(path)
        if path.startswith("/api/datasets/someone/pets/tree/"):
            tree = [
                {"type": "file", "path": n, "size": len(d), "oid": compute_sha1(d)}
                for n, d in files.items()
            ]
            self.send_body(json.dumps(tree).encode())
        elif path.startswith("/api/datasets/someone/pets"):
            metadata = {
                "id": "someone/pets",
                "sha": commit,
                "siblings": [{"rfilename": n} for n in files],
            }
            self.send_body(json.dumps(metadata).encode())
        elif path.startswith("/datasets/someone/pets/resolve/"):
            data = files[path.split("/", 6)[6]]
            self.send_body(
                data, headers={"ETag": f'"{compute_sha1(data)}"', "X-Repo-Commit": commit}
            )
        else:
            self.send_body(b"", 404, {"X-Error-Code": "RepoNotFound"})

    def do_HEAD(self):
        self.do_GET()

    def send_body(self, body, status=200, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHubHandler) as server:
        server.files, server.requests = create_shards(create_samples()), []
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        url, template = f"http://127.0.0.1:{server.server_port}", "HUGGINGFACE_CO_URL_TEMPLATE"
        files = getattr(constants, template).replace(constants.ENDPOINT, url)
        monkeypatch.setattr(constants, template, files)
        monkeypatch.setattr(constants, "ENDPOINT", url)
        for name in ("http_proxy", "https_proxy", "all_proxy"):
            monkeypatch.delenv(name, raising=False)
            monkeypatch.delenv(name.upper(), raising=False)
        monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback_only)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def create_shards(samples, directory="data"):
    files = build_parquet(samples)
    return {n.replace("data", directory): files[n] for n in files if n.endswith(".parquet")}


def test_open_dataset_downloads_an_address_once(tmp_path, hub):
    datasets_bd.check_dataset(ADDRESS)
    assert hub.requests == []
    dataset = open_dataset(ADDRESS, image_size=8)
    assert dataset.name == datasets_bd.get_source_stem(ADDRESS) == "pets"
    assert (
        dataset.content_hash
        == add_files(tmp_path, build_split_directories(create_samples())).content_hash
    )
    hub.requests.clear()
    assert open_dataset(ADDRESS).directory == dataset.directory
    assert hub.requests == []


def test_add_dataset_synchronizes_with_the_hub(hub):
    datasets_bd.add("pets", [ADDRESS], image_size=8)
    hub.files = create_shards(create_samples(("ant", "bee")), "v2")
    assert datasets_bd.add("pets", [ADDRESS], image_size=8).classes == ("ant", "bee")


def test_add_dataset_reads_a_mirror_with_raw_and_augmented_parts(hub):
    hub.files = create_shards(create_samples(("Bd30", "Br22")), "raw")
    hub.files |= create_shards(create_samples(("Bd30", "Br22"), 2, "copy{}"), "augmented")
    dataset = datasets_bd.add("paddy", [ADDRESS], image_size=8)
    assert dataset.manifest.get_int_column("derived").tolist() == [0] * 8 + [1] * 4


def test_add_dataset_downloads_only_the_requested_directory(hub):
    hub.files |= create_shards(create_samples(("BD-30", "BR 22")), "raw")
    dataset = datasets_bd.add("paddy", [f"{ADDRESS}@v1/raw"], image_size=8)
    assert dataset.classes == ("Bd30", "Br22")
    assert not any("/data/" in path for path in hub.requests)


def test_open_dataset_reads_a_revision_with_slashes(hub):
    assert open_dataset(f"{ADDRESS}@refs/convert/parquet", image_size=8).name == "pets"
    assert any("/tree/refs/convert/parquet" in path for path in hub.requests)


def test_open_dataset_reads_a_single_file_with_the_class_names_of_the_card(hub):
    hub.files = build_hub_card(create_samples())
    hub.files["README.md"] = hub.files["README.md"].encode()
    dataset = open_dataset(f"{ADDRESS}/a.parquet", image_size=8)
    assert (dataset.classes, len(dataset.labels)) == (("cat", "dog", "owl"), 9)
    assert not any("b.parquet" in path for path in hub.requests)
    hub.requests.clear()
    assert open_dataset(f"{ADDRESS}/a.parquet").directory == dataset.directory
    assert hub.requests == []


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("hf://datasets/someone/other", "Cannot download someone/other"),
        (f"{ADDRESS}/none", "no file or directory 'none'"),
        (f"{ADDRESS}@..", "not a dataset's address"),
        (f"{ADDRESS}/../other", "not a dataset's address"),
        ("hf://someone/pets", "Write hf://datasets/OWNER/NAME"),
    ],
)
def test_open_dataset_rejects_an_invalid_address(hub, address, message):
    with pytest.raises(DataError, match=message):
        open_dataset(address)
