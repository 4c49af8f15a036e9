"""Replace the work of a GPU with no-ops, in each process that has this directory on PYTHONPATH.

A batch is one pixel for each image, a network returns zeros for such a batch, and the training step
does nothing. Other inputs, such as those that measure a network or draw an activation map, still
run on the CPU. Each table entry has the present name, and then that of 0.2.0 if it differs.
"""

import importlib.machinery
import sys

GPU_CHUNK_SIZE = 32


def skip_step(*_):
    pass


def iter_pixel_batches(_, order, batch_size):
    import torch

    return iter(torch.zeros(len(order), 1, 1, 3, dtype=torch.uint8).split(batch_size))


def wrap_feature_pass(compute_features):
    def skip_feature_pass(network, images):
        if images.shape[-1] > 1:
            return compute_features(network, images)
        return images.new_zeros(len(images), network.head.in_features)

    return skip_feature_pass


WRAPPERS = {
    lambda _: skip_step: [
        "trainables.training.step:TrainingStep.__call__",
        "trainables.step:Step.__call__",
    ],
    lambda _: iter_pixel_batches: [
        "trainables.data.batch_sources:StreamedSource.iter_batches",
        "trainables.sources:Streamed.batches",
    ],
    wrap_feature_pass: [
        "trainables.models.network:Network.compute_features",
        "trainables.models.network:Network.features",
    ],
    lambda _: lambda *_: GPU_CHUNK_SIZE: [
        "trainables.devices.device:Device.get_inference_batch_size",
        "trainables.backbone:cpu_chunk",
    ],
}
PATCHES = [(*name.split(":"), wrapper) for wrapper, names in WRAPPERS.items() for name in names]


def patch_module(module):
    for module_name, attribute, wrapper in PATCHES:
        if module_name == module.__name__:
            class_name, _, name = attribute.rpartition(".")
            owner = getattr(module, class_name) if class_name else module
            if hasattr(owner, name):
                setattr(owner, name, wrapper(getattr(owner, name)))


class PatchingFinder:
    """Patches a module when it is imported, so that no process imports torch any earlier."""

    def find_spec(self, name, path=None, target=None):
        if all(name != module_name for module_name, _, _ in PATCHES):
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        execute_module = spec.loader.exec_module

        def execute_and_patch(module):
            execute_module(module)
            patch_module(module)

        spec.loader.exec_module = execute_and_patch
        return spec


sys.meta_path.insert(0, PatchingFinder())
