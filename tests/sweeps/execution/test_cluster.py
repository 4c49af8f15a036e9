"""A head and two workers, each in its own network namespace, with a real S3 server.

The namespaces share one bridge and have no route beyond it. Each node has its own home, and the
workers cannot see the images, the head's home or the Hugging Face cache.
"""

import os
import shlex
import subprocess
import sys
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from huggingface_hub.constants import HF_HOME

from tests.sweeps.helpers import build_command, read_probabilities, run_cli, wait_until

pytestmark = pytest.mark.cluster

ADDRESSES = {"head": "10.213.0.1", "one": "10.213.0.2", "two": "10.213.0.3"}
HEAD = f"{ADDRESSES['head']}:6379"
SECRET = uuid.uuid4().hex
RAY = str(Path(sys.executable).with_name("ray"))

WAIT_FOR_TWO_CHECKPOINTS = """
import sys, time, sweeps
from analysis.store.directory import Directory
from sweeps.run.cells import list_cell_files

run = Directory.from_address(sys.argv[1])
for _ in range(200):
    time.sleep(0.5)
    saved = {c for c, names in list_cell_files(run).items() if "checkpoint.safetensors" in names}
    if len(saved) == 2:
        sys.exit()
sys.exit(str(sweeps.status(sys.argv[1])))
"""


def run_ip(*arguments):
    return subprocess.run(["ip", *arguments], check=True, capture_output=True, text=True).stdout


class Cluster:
    def __init__(self, directory, hidden):
        self.directory, self.hidden, self.prefix = directory, hidden, f"bdsweep{os.getpid()}"
        self.token = uuid.uuid4().hex

    def get_namespace(self, node):
        return f"{self.prefix}-{node}"

    def create_network(self):
        head = self.get_namespace("head")
        for node, address in ADDRESSES.items():
            namespace, link = self.get_namespace(node), "bridge0" if node == "head" else "eth0"
            run_ip("netns", "add", namespace)
            if node == "head":
                run_ip("-n", head, "link", "add", link, "type", "bridge")
            else:
                peer = ["peer", link, "netns", namespace]
                run_ip("-n", head, "link", "add", node, "type", "veth", *peer)
                run_ip("-n", head, "link", "set", node, "master", "bridge0", "up")
            run_ip("-n", namespace, "addr", "add", f"{address}/24", "dev", link)
            for name in (link, "lo"):
                run_ip("-n", namespace, "link", "set", name, "up")
            (self.directory / node).mkdir()
            # With this file, Ray's API server does not ask cloud metadata addresses where it is.
            (self.directory / node / "ray_bootstrap_config.yaml").write_text("{}")

    def start_process(self, node, *arguments, **options):
        env = os.environ | {
            "HOME": str(self.directory / node),
            "BDSWEEP_HOME": str(self.directory / node / "bdsweep"),
            "HF_HOME": HF_HOME,
            "HF_HUB_OFFLINE": "1",
            "RAY_AUTH_TOKEN": self.token,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
            "RAY_worker_niceness": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
            "AWS_ACCESS_KEY_ID": "bdsweep",
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_ENDPOINT_URL": f"http://{ADDRESSES['head']}:8333",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        hidden = [] if node == "head" else [*self.hidden, self.directory / "head", HF_HOME]
        steps = [f"mount -t tmpfs none {shlex.quote(str(path))}" for path in hidden]
        script = " && ".join([*steps, f"hostname {node}", 'exec "$@"'])
        wrapper = ["ip", "netns", "exec", self.get_namespace(node)]
        wrapper += ["unshare", "--uts", "sh", "-c", script, "sh"]
        return subprocess.Popen(
            [*wrapper, *map(str, arguments)], env=env, text=True, cwd=self.directory, **options
        )

    def run_process(self, node, *arguments, **options):
        process = self.start_process(
            node, *arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options
        )
        return process.communicate(timeout=300)[0], process.returncode

    def start_daemon(self, node, *arguments):
        with (self.directory / f"{node}.log").open("a") as log:
            self.start_process(node, *arguments, stdout=log, stderr=log)

    def start_ray(self, node, *arguments, command_prefix=()):
        options = [f"--node-ip-address={ADDRESSES[node]}", "--object-store-memory=100000000"]
        self.start_daemon(node, *command_prefix, RAY, "start", "--block", *options, *arguments)

    def kill_node(self, node):
        for pid in run_ip("netns", "pids", self.get_namespace(node)).split():
            with suppress(psutil.NoSuchProcess):
                psutil.Process(int(pid)).kill()

    def start_worker(self, node, *command_prefix):
        """Start a worker, and wait for it: two at once would choose the same sockets."""
        count = self.count_started_nodes()
        arguments = [f"--address={HEAD}", "--num-cpus=1", "--memory=4000000000"]
        self.start_ray(node, *arguments, command_prefix=command_prefix)
        wait_until(lambda: self.count_started_nodes() > count)

    def count_started_nodes(self):
        return sum(
            log.read_text().count("Ray runtime started") for log in self.directory.glob("*.log")
        )


@pytest.fixture(scope="module")
def head(synthetic_source, tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"), hidden=[synthetic_source])
    try:
        cluster.create_network()
        store = [
            f"-dir={cluster.directory / 'head'}",
            f"-ip={ADDRESSES['head']}",
            "-master.telemetry=false",
        ]
        cluster.start_daemon(
            "head", "weed", "server", "-s3", "-master.volumeSizeLimitMB=256", *store
        )
        cluster.start_ray("head", "--head", "--num-cpus=0", "--dashboard-host=127.0.0.1")
        wait_until(lambda: cluster.count_started_nodes() == 1)
        code = "from pyarrow import fs; import os; fs.S3FileSystem(allow_bucket_creation=True, "
        code += "endpoint_override=os.environ['AWS_ENDPOINT_URL']).create_dir('runs')"
        wait_until(lambda: cluster.run_process("head", sys.executable, "-c", code)[1] == 0)
        yield cluster
    finally:
        for node in ADDRESSES:
            with suppress(subprocess.CalledProcessError):
                cluster.kill_node(node)
                run_ip("netns", "delete", cluster.get_namespace(node))


@pytest.fixture
def cluster(head):
    for node in ("one", "two"):
        if not run_ip("netns", "pids", head.get_namespace(node)):
            head.start_worker(node)
    return head


def build_grid_arguments(source, networks_file, epochs):
    arguments = ["grid", "--dataset", source, "--image-size", 32, "--epochs", epochs, "--seeds", 2]
    for model in ("custom-lite", "resnet18:frozen", f"{networks_file}:tiny"):
        arguments += ["--model", model]
    return [*arguments, "--threads", 1, "--gpus", 0]


PRINT_AUTOSCALER_REQUESTS = """
import ray
from ray.autoscaler.v2.sdk import get_cluster_status
from ray.experimental.internal_kv import _internal_kv_get

address = ray.init("auto", logging_level="error").address_info["gcs_address"]
print(_internal_kv_get("autoscaler_resource_request"))
print(get_cluster_status(address).resource_demands.cluster_constraint_demand)
"""


def test_preflight_waits_for_an_empty_cluster_and_checks_a_late_node(
    head, synthetic_source, networks_file
):
    """It comes first, while the cluster has no worker."""
    log, run = head.directory / "driver.txt", "s3://runs/late"
    with log.open("w") as file:
        arguments = build_grid_arguments(synthetic_source, networks_file, 100_000)
        arguments += ["--address", HEAD, "--out", run]
        driver = head.start_process("head", *build_command(*arguments), stdout=file, stderr=file)
    try:
        wait_until(lambda: "Waiting for a worker" in log.read_text() or driver.poll())
        assert "CPU" in head.run_process("head", sys.executable, "-c", PRINT_AUTOSCALER_REQUESTS)[0]
        head.start_worker("one")
        wait_until(lambda: "running" in log.read_text() or driver.poll())
        head.start_worker("two", "env", "AWS_SECRET_ACCESS_KEY=wrong")
        assert driver.wait(200) == 2
    finally:
        driver.terminate()
        head.kill_node("two")
    assert f"Node two (10.213.0.3) cannot use {run}" in log.read_text()
    count_nodes_code = "import ray; ray.init('auto'); exit(sum(n['Alive'] for n in ray.nodes()))"
    wait_until(lambda: head.run_process("head", sys.executable, "-c", count_nodes_code)[1] == 2)


def test_doctor_describes_each_node(cluster):
    output, code = cluster.run_process("head", *build_command("doctor", "--address", HEAD))
    assert (code, output.count("precision")) == (0, 3), output
    assert "Node two (10.213.0.3)" in output


def test_preflight_rejects_storage_that_a_node_cannot_access(
    cluster, synthetic_source, networks_file
):
    arguments = build_grid_arguments(synthetic_source, networks_file, 1)
    arguments += ["--address", HEAD, "--out", cluster.directory / "head/run"]
    output, code = cluster.run_process("head", *build_command(*arguments))
    assert code == 2, output
    assert (
        "Node one (10.213.0.2) cannot use" in output or "Node two (10.213.0.3) cannot use" in output
    )


def test_grid_rejects_a_request_that_no_node_can_fit(cluster, synthetic_source, networks_file):
    arguments = build_grid_arguments(synthetic_source, networks_file, 1)
    arguments += ["--threads", 2, "--address", HEAD, "--out", "s3://runs/big"]
    output, code = cluster.run_process("head", *build_command(*arguments))
    assert (code, "fits no machine" in output) == (2, True), output


def test_grid_runs_as_a_ray_job(cluster, synthetic_source, networks_file):
    pytest.importorskip("aiohttp_cors", reason="`ray job submit` needs ray[default]")
    arguments = build_command(
        *build_grid_arguments(synthetic_source, networks_file, 1), "--out", "s3://runs/job"
    )
    output, code = cluster.run_process(
        "head", RAY, "job", "submit", "--address=http://127.0.0.1:8265", "--", *arguments
    )
    assert (code, "Report: s3://runs/job/report/index.html" in output) == (0, True), output


def test_distill_sends_the_teachers_inputs_and_the_unlabelled_images(cluster, synthetic_source):
    run, options = "s3://runs/distill", ["--address", HEAD, "--threads", 1, "--gpus", 0]
    grid = ["grid", "--dataset", synthetic_source, "--model", "resnet18:probe", "--out", run]
    grid += ["--image-size", 48, "--set", "train_on_val=true"]
    distill = ["distill", run, "--student", "custom-lite", "--image-size", 32, "--epochs", 1]
    distill += ["--unlabelled", synthetic_source / "train", "--no-alone"]
    for arguments in (grid, distill):
        output, status = cluster.run_process("head", *build_command(*arguments, *options))
        assert status == 0, output
    assert "Using 54 of 54 distinct unlabelled images" in output
    assert "To export the student" in output


def test_grid_predictions_are_unchanged_by_a_lost_worker(
    cluster, synthetic_source, networks_file, tmp_path
):
    arguments, run = build_grid_arguments(synthetic_source, networks_file, 60), "s3://runs/grid"
    assert run_cli(*arguments, "--out", tmp_path / "alone").returncode == 0

    extra_arguments = ["--address", HEAD, "--out", run, "--checkpoint-seconds", 0.5]
    driver = cluster.start_process(
        "head",
        *build_command(*arguments, *extra_arguments),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )

    assert cluster.run_process("head", sys.executable, "-c", WAIT_FOR_TWO_CHECKPOINTS, run) == (
        "",
        0,
    )
    cluster.kill_node("two")
    output = driver.communicate(timeout=600)[0]
    print(output)
    assert (driver.returncode, "trying again" in output) == (0, True)

    copy = (
        "import sys, pathlib; from analysis.store.directory import Directory; "
        "run = Directory.from_address(sys.argv[1]); target = Directory.from_address(sys.argv[2]); "
    )
    copy += "[target.write(name, run.read(name)) for name in run.list_files()]"
    assert cluster.run_process("head", sys.executable, "-c", copy, run, tmp_path / "copy")[1] == 0
    assert read_probabilities(tmp_path / "copy") == read_probabilities(tmp_path / "alone")
    stored = [path for path in (tmp_path / "copy").rglob("*") if path.is_file()]
    assert any(b'"resumed_at":[[' in path.read_bytes() for path in stored)
    assert not any(SECRET.encode() in path.read_bytes() for path in stored)
    assert SECRET not in output
    assert "raylet" not in output
    assert cluster.run_process("head", *build_command("status", run))[0].endswith("6 done\n")
    assert cluster.run_process("head", *build_command("report", run)) == (
        f"{run}/report/index.html\n",
        0,
    )
