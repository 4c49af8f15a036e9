"""The module that the `partial` regime trains: the last blocks of a network."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from trainables.models import Network
from trainables.models.blocks import BlockGraph


class SuffixModule(nn.Module):
    """Its state is that of the last `depth` blocks and the head. The rest stays in eval mode."""

    def __init__(self, network: Network, depth: int) -> None:
        super().__init__()
        graph = BlockGraph(network.eval())
        self.suffix = graph.build_suffix(depth)
        network.requires_grad_(False)
        for parameter in graph.list_suffix_parameters(depth):
            parameter.requires_grad_()
        self._unregistered, self._takes_images = (network, graph.get_block(depth)), True

    @property
    def network(self) -> Network:
        return self._unregistered[0]

    @property
    def head(self) -> nn.Module:
        return self.network.head

    @torch.no_grad()
    def switch_to_activations(self, image_size: int) -> Callable[[Tensor], Tensor]:
        """Take the first trained block's input from now on, instead of images.

        Returns a function that gives a contiguous batch of those the layout that the block expects.
        """
        network, first_block = self._unregistered
        inputs: list[Tensor] = []
        image = network.mean.new_zeros(1, image_size, image_size, 3).permute(0, 3, 1, 2)
        with first_block.register_forward_pre_hook(lambda _, values: inputs.append(values[0])):
            network(image)
        self._takes_images = False
        if inputs[0].is_contiguous(memory_format=torch.channels_last):
            return lambda batch: batch.contiguous(memory_format=torch.channels_last)
        return Tensor.contiguous

    def forward(self, inputs: Tensor) -> Tensor:
        logits: Tensor = (self.network if self._takes_images else self.suffix)(inputs)
        return logits
