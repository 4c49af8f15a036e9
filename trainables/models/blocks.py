"""Find a network's blocks, and split it before its last few.

A block is an element of a sequence of modules that has layers of its own, such as a residual or
a transformer block. The network can be split before one only if that block's input is the only
value that the rest of the network needs from the image.
"""

from collections import Counter
from collections.abc import Collection

from torch import fx, nn

from trainables.errors import ModelError
from trainables.models.network import Network

_SEQUENCES = (nn.Sequential, nn.ModuleList)


class BlockGraph:
    """The data flow between the blocks of a network. A depth counts blocks from the end."""

    def __init__(self, network: Network) -> None:
        self._network, blocks = network, _find_block_modules(network.body)
        try:
            self._graph = _BlockTracer(blocks).trace(network)
        except Exception:  # control flow that depends on the input can raise anything
            self._graph = fx.Graph()
        cuts = enumerate(reversed(self._list_cuts(blocks)), start=1)
        self._cuts = {depth: node for depth, node in cuts if node}

    @property
    def depths(self) -> Collection[int]:
        """The depths at which the network can be split."""
        return self._cuts.keys()

    def get_block(self, depth: int) -> nn.Module:
        return self._network.get_submodule(str(self._cuts[depth].target))

    def list_suffix_parameters(self, depth: int) -> set[nn.Parameter]:
        """Return the parameters that nothing uses before the block at `depth`."""
        parameters = dict(self._network.named_parameters(remove_duplicate=False))
        prefix, suffix = set[nn.Parameter](), set[nn.Parameter]()
        for node in self._graph.nodes:
            used = prefix if node < self._cuts[depth] else suffix
            if node.op == "call_module":
                used.update(self._network.get_submodule(node.target).parameters())
            elif node.op == "get_attr" and node.target in parameters:
                used.add(parameters[node.target])
        return suffix - prefix

    def build_suffix(self, depth: int) -> nn.Module:
        """Return a module from that block's input to logits. It shares the network's layers."""
        cut, suffix = self._cuts[depth], fx.Graph()
        copies = {cut.all_input_nodes[0]: suffix.placeholder("activations")}

        def copy_node(node: fx.Node) -> fx.Node:
            if node not in copies:  # an earlier node is a constant, such as a position embedding
                copies[node] = suffix.node_copy(node, copy_node)
            return copies[node]

        for node in self._graph.nodes:
            if node >= cut:
                copy_node(node)
        return fx.GraphModule(self._network, suffix)

    def _list_cuts(self, blocks: set[nn.Module]) -> list[fx.Node | None]:
        """For each block in execution order, its node if the network can be split before it."""
        cuts = []
        live_nodes: set[fx.Node] = set()  # the values that depend on the image and are still needed
        call_counts = Counter(node.target for node in self._graph.nodes)
        for node in self._graph.nodes:
            if node.op == "call_module" and self._network.get_submodule(node.target) in blocks:
                is_cut = live_nodes == set(node.args[:1]) and call_counts[node.target] == 1
                cuts.append(node if is_cut else None)
            if node.op == "placeholder" or not live_nodes.isdisjoint(node.all_input_nodes):
                live_nodes.add(node)
            live_nodes = {live for live in live_nodes if any(user > node for user in live.users)}
        return cuts


def check_depth(name: str, depth: int, valid_depths: Collection[int]) -> None:
    if not valid_depths:
        raise ModelError(f"{name} cannot be split into blocks. Use {name}:finetune.")
    if depth not in valid_depths:
        raise ModelError(
            f"{name} cannot be split at depth = {depth}. "
            f"Its depths are {', '.join(map(str, valid_depths))}."
        )


class _BlockTracer(fx.Tracer):
    def __init__(self, blocks: set[nn.Module]) -> None:
        super().__init__()
        self._blocks = blocks

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        is_layer = not list(m.children()) and not isinstance(m, nn.Sequential)
        return m in self._blocks or is_layer


def _find_block_modules(module: nn.Module) -> set[nn.Module]:
    """Return the innermost elements of sequences that have parameters in child modules."""
    children, blocks = list(module.children()), set[nn.Module]()
    is_sequence = isinstance(module, _SEQUENCES) or len(set(map(type, children))) == 1
    for child in children:
        inner_blocks = _find_block_modules(child)
        has_layers = any(list(layer.parameters()) for layer in child.children())
        is_element = is_sequence and has_layers and not isinstance(child, _SEQUENCES)
        blocks |= {child} if is_element and len(inner_blocks) <= 1 else inner_blocks
    return blocks
