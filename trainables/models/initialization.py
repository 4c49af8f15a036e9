"""Skip the random initialization of weights that are then loaded, which is most of a build."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch.overrides import TorchFunctionMode

_INITIALIZERS = frozenset({"uniform_", "normal_", "kaiming_uniform_", "trunc_normal_", "erfinv_"})


class ZeroInitialization(TorchFunctionMode):
    """Within this context, torch's initializers write zeros and draw no random numbers."""

    def __torch_function__(
        self,
        func: Any,
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", None) not in _INITIALIZERS:
            return func(*args, **kwargs)
        tensor = args[0] if args else kwargs["tensor"]
        tensor.detach().zero_()
        return tensor
