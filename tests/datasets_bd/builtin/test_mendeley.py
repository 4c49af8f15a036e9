import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pytest

from datasets_bd import DataError, fetch_dataset
from datasets_bd.builtin import mendeley
from datasets_bd.builtin.synthetic.archives import create_zip
from tests.datasets_bd.files import create_images

FILES = {
    "Encroached.zip": create_zip(create_images("1.png", "2.png", "3.png")),
    "readme.txt": b"About",
    "../Unencroached.zip": create_zip(create_images("4.png", "5.png")),
}
DIRECTORIES = {"root": ["Encroached.zip", "readme.txt"], "inner": ["../Unencroached.zip"]}


class MockMendeleyHandler(BaseHTTPRequestHandler):
    """Lists one file per page. Each entry of the server's `faults` makes one response fail."""

    def do_GET(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        if "python" in self.headers["User-Agent"].lower() or self.consume_fault("forbidden"):
            self.send_body(b"", 403)
        elif url.path == "/file":
            self.send_file(FILES[query["name"]])
        elif self.consume_fault("html"):
            self.send_body(b"<html>Just a moment</html>", content_type="text/html")
        elif url.path == "/szkhrh8dc8/folders/1":
            self.send_body(json.dumps([{"id": "inner", "name": "More"}]).encode())
        else:
            page = DIRECTORIES[query["folder_id"]][int(query["$start"]) :][:1]
            self.send_body(json.dumps([self.describe_file(name) for name in page]).encode())

    def describe_file(self, name):
        details = {
            "download_url": f"{self.server.url}/file?name={name}",
            "sha256_hash": hashlib.sha256(FILES[name]).hexdigest(),
        }
        return {"filename": name, "size": len(FILES[name]), "content_details": details}

    def send_file(self, data):
        start = int(self.headers["Range"][6:-1])
        self.server.starts.append(start)
        if self.consume_fault("drop"):
            self.send_body(data[start:], 206, max_bytes=100)
        elif self.consume_fault("busy"):
            self.send_body(b"", 503)
        elif self.consume_fault("page"):
            self.send_body(b"<html>Sign in</html>", content_type="text/html")
        elif self.consume_fault("no ranges"):
            self.send_body(data)
        else:
            self.send_body(data[start:][:: -1 if self.consume_fault("corrupt") else 1], 206)

    def consume_fault(self, name):
        return self.server.faults[:1] == [name] and self.server.faults.pop(0)

    def send_body(self, body, status=200, content_type="application/octet-stream", max_bytes=None):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:max_bytes])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(mendeley, "RETRY_DELAYS", (0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), MockMendeleyHandler) as server:
        server.url, server.faults, server.starts = f"http://127.0.0.1:{server.server_port}", [], []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def fetch_footpath(server, **options):
    return fetch_dataset("footpath", image_size=8, api=server.url, **options)


@pytest.mark.parametrize(
    ("faults", "starts"),
    [
        (["html", "html"], [0]),
        (["drop"] * 4, [0, 100, 200, 300, 400]),
        (["drop", "busy", "no ranges"], [0, 100, 100]),
        (["drop", "page"], [0, 100, 100]),
        (["corrupt"], [0, 0]),
    ],
)
def test_fetch_dataset_retries_transient_faults(server, home_directory, faults, starts):
    server.faults += faults
    dataset = fetch_footpath(server)
    assert sorted(dataset.labels) == [0, 0, 0, 1, 1]
    assert server.starts == [*starts, 0, 0]
    saved = [path for path in (home_directory / "downloads/footpath").rglob("*") if path.is_file()]
    assert {path.read_bytes() for path in saved} == set(FILES.values())


def test_fetch_dataset_resumes_and_skips_complete_files(server):
    server.faults += ["drop", "busy", "busy"]
    with pytest.raises(DataError, match=r"503.*again to resume"):
        fetch_footpath(server)
    server.starts.clear()
    reports = []
    first = fetch_footpath(server, progress=lambda *report: reports.append(report))
    assert fetch_footpath(server).directory == first.directory
    assert server.starts == [100, 0, 0]
    assert ("Downloading readme.txt", 5, 5) in reports


@pytest.mark.parametrize(("fault", "message"), [("html", "JSON"), ("corrupt", "SHA-256")])
def test_fetch_dataset_reports_a_persistent_fault(server, fault, message):
    server.faults += [fault] * 3
    with pytest.raises(DataError, match=message):
        fetch_footpath(server)


def test_fetch_dataset_gives_manual_instructions_on_403(server):
    server.faults += ["forbidden"]
    with pytest.raises(
        DataError, match=r"403.*datasets/szkhrh8dc8/1 in a.*data add footpath"
    ) as error_info:
        fetch_footpath(server)
    assert "resume" not in str(error_info.value)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["1.png"], "lists 1 of its 1,238 images. Open"),
        (
            ["1.png", "Encroached.zip"],
            "lists 1 of its 1,238 images, and stops at 2 files in footpath",
        ),
    ],
)
def test_fetch_dataset_rejects_a_listing_with_too_few_images(server, monkeypatch, names, message):
    monkeypatch.setattr(mendeley, "PAGE_SIZE", 2)
    monkeypatch.setitem(FILES, "1.png", b"image")
    monkeypatch.setitem(DIRECTORIES, "root", names)
    monkeypatch.setitem(DIRECTORIES, "inner", [])
    with pytest.raises(DataError, match=message):
        fetch_footpath(server)
    assert server.starts == []


def test_fetch_dataset_checks_disk_space_first(server, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10))
    with pytest.raises(DataError, match="has 10 B free"):
        fetch_footpath(server)
    assert server.starts == []


def test_fetch_dataset_names_the_publication_if_there_is_no_url():
    with pytest.raises(DataError, match=r"arXiv 2510.26154.*data add rickshaw"):
        fetch_dataset("rickshaw")
