"""A student on a real or simulated GPU."""

from dataclasses import replace

import pytest
import torch
from safetensors.numpy import save

from tests.trainables.helpers import get_train_losses, train_job
from trainables.artifacts.blobs import Blob
from trainables.specs.cell import TeacherInputs
from trainables.specs.unlabelled import UnlabelledImages
from trainables.training.trainers import run_job

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("resident", [False, True])
def test_graphed_student_matches_the_eager_student(make_job, resident):
    teacher = make_job("custom-lite", width=0.5, gpu=1, train=40, epochs=1)
    list(run_job(teacher))
    images = teacher.data.read_images()
    pixels = Blob.from_bytes(images.path.read_bytes(), ".npy").name
    index = save({"rows": torch.arange(12).numpy(), "digests": images.digests})
    index_name = Blob.from_bytes(index, ".safetensors").name
    unlabelled = UnlabelledImages("source", "subset", 12, index_name, pixels, pixels)
    inputs = TeacherInputs(teacher.data, teacher.directory, teacher.directory)

    def train_student(cuda_graph):
        options = {"cuda_graph": cuda_graph, "resident": resident, "teacher": inputs}
        job = make_job("custom-lite", width=0.5, gpu=1, train=40, class_weights=True, job=options)
        cell = replace(job.cell, teacher=teacher.cell, unlabelled=unlabelled)
        training = train_job(replace(job, cell=cell))
        assert training.progress.cuda_graph == cuda_graph
        return get_train_losses(training)

    assert train_student(True) == pytest.approx(train_student(False), rel=5e-3)
