import pytest

from sweeps.planning.machines import detect_local_machine
from tests.sweeps.helpers import read_table_rows, run_cli
from trainables.tune_trainable import classify_error


@pytest.mark.ray
def test_grid_fails_only_the_cell_with_a_cuda_error_and_replaces_its_worker(
    synthetic_source, networks_file, tmp_path
):
    sweep = tmp_path / "s.toml"
    first = (
        f"{{spec = '{networks_file}:build_cuda_error', epochs = 50}}"  # the longest starts first
    )
    second = f"'{networks_file}:build_gpu_state_check'"
    sweep.write_text(f"models = [{first}, {second}]\n[recipe]\nepochs = 1")
    arguments = ["grid", "--sweep", sweep, "--dataset", synthetic_source, "--image-size", 32]
    threads = ["--threads", detect_local_machine().cpu_count]  # so that there is one worker
    process = run_cli(*arguments, *threads, "--out", tmp_path / "run")
    failed_row, done_row = read_table_rows(tmp_path / "run", "results")
    assert (process.returncode, failed_row["status"], done_row["status"]) == (1, "failed", "done")
    assert "device-side assert" in failed_row["error"]
    assert "trying again" not in process.stderr


@pytest.mark.parametrize(
    ("message", "fault"),
    [
        ("GET was unable to find an engine to execute this computation", "memory"),
        ("FIND was unable to find an engine to execute this computation", "memory"),
        ("Unable to find a valid cuDNN algorithm to run convolution", "memory"),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", "memory"),
        ("MPS backend out of memory", "memory"),
        ("CUDA error: an illegal memory access was encountered", "device"),
        ("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED", "device"),
        ("mat1 and mat2 shapes cannot be multiplied", "cell"),
    ],
)
def test_fault_classification_maps_error_messages_to_fault_kinds(message, fault):
    assert classify_error(RuntimeError(message))[1] == fault
