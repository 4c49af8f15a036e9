"""Tests against a mock S3 server on loopback, which has one region and rejects writes."""

import threading
import uuid
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from analysis.store.directory import Directory
from tests.trainables.helpers import assert_same_predictions, train_job

REGION = "ap-south-1"


class MockS3Handler(BaseHTTPRequestHandler):
    def send_status(self, status):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        signed = f"/{REGION}/s3/" in self.headers.get("Authorization", "")
        self.send_response(status if signed else 400)
        if self.path.count("/") == 1:
            self.send_header("x-amz-bucket-region", REGION)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def do_HEAD(self):
        self.send_status(200 if self.path.endswith("/present") else 404)

    def do_GET(self):
        self.send_status(200)

    def do_POST(self):
        self.server.refused += 1
        self.send_status(403)

    do_PUT = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture
def s3_server(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), MockS3Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test")
        server.refused, server.directory = 0, Directory.from_address(f"s3://{uuid.uuid4().hex}/run")
        yield server
        server.shutdown()


def test_directory_reaches_a_bucket_outside_the_default_region(s3_server):
    assert s3_server.directory.exists("present")


@pytest.mark.slow
def test_training_loop_continues_when_a_checkpoint_write_fails(s3_server, make_job):
    job = make_job("custom-lite", epochs=1, job={"checkpoint_seconds": 0})
    assert_same_predictions(train_job(replace(job, directory=s3_server.directory)), train_job(job))
    assert s3_server.refused >= 3
