"""Give an ONNX graph one input for uint8 images of any size, and resize them as the decoder does.

ONNX's Resize cannot sample the fractional box that `fit = "crop"` needs. So each axis is multiplied
by a matrix of Pillow's filter weights, which also runs in runtimes that lack antialiasing.
"""

from collections.abc import Iterator, Mapping

import onnx
from onnx import ModelProto, NodeProto, TensorProto

from trainables.inference.decoding import DecodingOptions

INPUT_NAME = "pixels"
_PREFIX = "resizing/"

_COMPOSITE = """
    white = Constant<value_float = 255.0>()
    zero = Constant<value_float = 0.0>()
    half = Constant<value_float = 0.5>()
    one = Constant<value_float = 1.0>()
    axis_0 = Constant<value_ints = [0]>()
    axis_1 = Constant<value_ints = [1]>()
    three = Constant<value_ints = [3]>()
    four = Constant<value_ints = [4]>()
    planes = Transpose<perm = [0, 3, 1, 2]>(pixels)
    colour_bytes = Slice(planes, axis_0, three, axis_1)
    colours = Cast<to = 1>(colour_bytes)
    channel_count = Shape<start = 3>(pixels)
    has_alpha = Equal(channel_count, four)
    rgb = If(has_alpha) <
        then_branch = composite () => (float[batch, 3, height, width] composited) {
            alpha_bytes = Slice(planes, three, four, axis_1)
            alpha = Cast<to = 1>(alpha_bytes)
            opacity = Div(alpha, white)
            contrast = Sub(colours, white)
            blended_contrast = Mul(contrast, opacity)
            blended = Add(blended_contrast, white)
            composited = Round(blended)
        },
        else_branch = keep () => (float[batch, 3, height, width] opaque) {
            opaque = Identity(colours)
        }
    >
    height_and_width = Shape<start = 1, end = 3>(pixels)
    lengths = Cast<to = 1>(height_and_width)
"""

# For [height, width]: the length of the source box, and that of its image in the output.
_BOXES = {
    "stretch": """
        @box = Identity(lengths)
        @extent = Expand(@size, @pair)
    """,
    "crop": """
        @shortest = ReduceMin(lengths)
        @box = Expand(@shortest, @pair)
        @extent = Expand(@size, @pair)
    """,
    "pad": """
        @box = Identity(lengths)
        @longest = ReduceMax(lengths)
        @product = Mul(lengths, @size)
        @exact_extent = Div(@product, @longest)
        @rounded_extent = Round(@exact_extent)
        @extent = Max(@rounded_extent, one)
    """,
}

_FILTER = """
    #axis = Constant<value_int = {axis}>()
    #length = Gather(lengths, #axis)
    #box = Gather(@box, #axis)
    #extent = Gather(@extent, #axis)
    #scale = Div(#box, #extent)
    #support = Max(#scale, one)
    #cropped = Sub(#length, #box)
    #box_start = Mul(#cropped, half)
    #padding = Sub(@size, #extent)
    #half_padding = Mul(#padding, half)
    #offset = Floor(#half_padding)
    #targets = Sub(@centres, #offset)
    #scaled_targets = Mul(#targets, #scale)
    #positions = Add(#scaled_targets, #box_start)
    #sources = Range(half, #length, one)
    #differences = Sub(#positions, #sources)
    #distances = Abs(#differences)
    #triangle = Sub(#support, #distances)
    #is_after_start = Greater(#targets, zero)
    #is_before_end = Less(#targets, #extent)
    #is_inside = And(#is_after_start, #is_before_end)
    #clipped = Relu(#triangle)
    #sums = ReduceSum(#clipped, axis_1)
    #normalised = Div(#clipped, #sums)
    #weights = Where(#is_inside, #normalised, zero)
"""

_RESIZE = """
    @size = Constant<value_float = {size}.0>()
    @pair = Constant<value_ints = [2]>()
    @range = Range(half, @size, one)
    @centres = Unsqueeze(@range, axis_1)
    {box} {filters}
    @column_weights = Transpose(@x_weights)
    @narrow = MatMul(rgb, @column_weights)
    @rounded_narrow = Round(@narrow)
    @square = MatMul(@y_weights, @rounded_narrow)
    @rounded_square = Round(@square)
    {output} = Div(@rounded_square, white)
"""


def add_resizing(model: ModelProto, inputs: Mapping[str, DecodingOptions]) -> None:
    """Replace the float32 `inputs` of `model` with one of [batch, height, width, 3 or 4]."""
    body = _COMPOSITE + "".join(_format_resize(name, decoding) for name, decoding in inputs.items())
    resizing = onnx.parser.parse_graph(f"resizing () => () {{ {body} }}")
    for node in _walk_nodes(resizing):
        for names in (node.input, node.output):
            names[:] = [n if n in (INPUT_NAME, *inputs) else _PREFIX + n for n in names]
        node.name = f"{_PREFIX}{node.output[0]}"
        for output in (output for attribute in node.attribute for output in attribute.g.output):
            output.name = _PREFIX + output.name
    graph = model.graph
    nodes = [*resizing.node, *graph.node]
    del graph.node[:]
    graph.node.extend(nodes)
    graph.value_info.extend(graph.input)
    shape = ["batch", "height", "width", "channels"]
    del graph.input[:]
    graph.input.append(onnx.helper.make_tensor_value_info(INPUT_NAME, TensorProto.UINT8, shape))


def remove_resizing(model: ModelProto) -> None:
    """Undo `add_resizing`, if it was applied."""
    graph = model.graph
    if nodes := [node for node in graph.node if node.name.startswith(_PREFIX)]:
        names = [node.output[0] for node in nodes if not node.output[0].startswith(_PREFIX)]
        value_infos = {value_info.name: value_info for value_info in graph.value_info}
        del graph.node[: len(nodes)], graph.input[:]
        graph.input.extend(value_infos[name] for name in names)


def _format_resize(name: str, decoding: DecodingOptions) -> str:
    """`@` prefixes the names of one input's tensors, and `#` those of one axis."""
    filters = "".join(
        _FILTER.format(axis=axis).replace("#", f"@{letter}_") for axis, letter in enumerate("yx")
    )
    text = _RESIZE.format(
        size=decoding.image_size, box=_BOXES[decoding.fit], filters=filters, output=name
    )
    return text.replace("@", f"{name}_")


def _walk_nodes(graph: onnx.GraphProto) -> Iterator[NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _walk_nodes(attribute.g)
