"""`gems.quantize`: which of a model's weights are packed, and in which format."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import Tensor, nn

from ..interop.torch_internals import parameters_of
from ..meta.dtypes import name_of
from ..ops.quantized.eight_bits import ACTIVATIONS
from .layers import QuantizedLinear, convert, is_conv1d, matrix_of
from .packing import FORMATS, INT8, LARGEST_WEIGHT, pack


@dataclass(frozen=True, eq=False)
class Quantized(Mapping[str, str]):
    """Maps each changed module's name to its format."""

    formats: dict[str, str]
    skipped: dict[str, str]  # The layers that could not or were not to be changed, with the reasons.
    bytes_before: int
    bytes_after: int

    @property
    def bytes_saved(self) -> int:
        return self.bytes_before - self.bytes_after

    def __getitem__(self, name: str) -> str:
        return self.formats[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.formats)

    def __len__(self) -> int:
        return len(self.formats)

    def __str__(self) -> str:
        names = list(self.values())
        counts = [f"{names.count(name)} in {name}" for name in FORMATS if name in names]
        sizes = f"{self.bytes_before / 1e6:,.1f} MB became {self.bytes_after / 1e6:,.1f} MB"
        return f"Modules: {', '.join([*counts, f'{len(self.skipped)} skipped'])}. {sizes}."


def quantize(model: nn.Module, format: str, *, skip: Iterable[str] | str = ()) -> Quantized:
    """Packs the weights of the model's linear layers as "int8" or "int4", in place.

    The output layer gets int8 either way. `skip` names modules to leave alone, with all that is in them;
    `*` is as in a shell. If it raises for its arguments or the model's weights, nothing has changed.
    """
    require_module(model, "quantize")
    if not isinstance(format, str) or format not in FORMATS:
        raise ValueError(f"gems.quantize: format must be 'int8' or 'int4', not {format!r}")
    before, excluded = bytes_of(model), _named(model, skip)
    names = {module: name for name, module in model.named_modules()}
    obstacles = {
        module: "named in skip" if module in excluded else obstacle_in(module)
        for module in names
        if isinstance(module, nn.Linear | nn.Embedding) or is_conv1d(module)
    }
    ties = _ties([module for module, obstacle in obstacles.items() if not obstacle])
    for first, *_ in ties:
        _require_values(names[first], matrix_of(first))

    output_layer, formats = _output_layer(model), {}
    for tied in ties:
        # Four bits cost the most accuracy in the output layer. An embedding is tied only to such a layer.
        is_output = any(module is output_layer or isinstance(module, nn.Embedding) for module in tied)
        chosen = INT8 if is_output else FORMATS[format]
        packed = nn.Parameter(pack(matrix_of(tied[0]), chosen), requires_grad=False)
        for module in tied:
            convert(module, packed, chosen)
            formats[names[module]] = chosen.name
    skipped = {names[module]: obstacle for module, obstacle in obstacles.items() if obstacle}
    return Quantized(formats, skipped, before, bytes_of(model))


def require_module(model: object, function: str) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"gems.{function} takes a torch.nn.Module, not {type(model).__name__}")


def bytes_of(model: nn.Module) -> int:
    return sum(each.numel() * each.element_size() for each in (*model.parameters(), *model.buffers()))


def obstacle_in(module: nn.Module) -> str | None:
    """Why a module's weight cannot be replaced, if it cannot."""
    weight = parameters_of(module).get("weight")
    if type(module) not in (nn.Linear, nn.Embedding) and not is_conv1d(module):
        return f"it is of the class {type(module).__name__}, which may use its weight in another way"
    if not _has_own_forward(module):
        return "its forward has been replaced"
    if type(weight) is not nn.Parameter or weight.layout != torch.strided:
        return "its weight is not a plain parameter"
    if weight.dtype not in ACTIVATIONS:
        return f"its weight is {name_of(weight.dtype)}"
    if not weight.numel():
        return "its weight is empty"
    return "it has a max_norm" if getattr(module, "max_norm", None) is not None else None


def _has_own_forward(module: nn.Module) -> bool:
    """What `gems.patch` puts there calls the class's own for a quantised layer."""
    return "forward" not in vars(module) or type(module.forward).__module__ == "gems.patching.forwards"


def _named(model: nn.Module, patterns: Iterable[str] | str) -> set[nn.Module]:
    modules = dict(model.named_modules(remove_duplicate=False))
    found: set[nn.Module] = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        if not isinstance(pattern, str):
            raise TypeError(f"gems.quantize: skip takes the names of modules, not a {type(pattern).__name__}")
        matches = [module for name, module in modules.items() if fnmatchcase(name, pattern)]
        if not matches:
            raise ValueError(f"gems.quantize: the model has no module named {pattern!r}")
        found.update(inner for module in matches for inner in module.modules())
    return found


def _ties(modules: list[nn.Module]) -> list[list[nn.Module]]:
    """Groups those that share a weight. An embedding is packed only if it shares a linear layer's."""
    by_weight = defaultdict(list)
    for module in modules:
        by_weight[id(module.weight), is_conv1d(module)].append(module)
    return [tied for tied in by_weight.values() if not all(isinstance(each, nn.Embedding) for each in tied)]


def _output_layer(model: Any) -> nn.Module | None:
    """transformers' models name theirs. In any other it is taken to be the last linear layer."""
    named = model.get_output_embeddings() if hasattr(model, "get_output_embeddings") else None
    layers = [each for each in model.modules() if isinstance(each, nn.Linear | QuantizedLinear)]
    return named or (layers[-1] if layers and layers[-1] is not model else None)


def _require_values(name: str, weight: Tensor) -> None:
    place = f"gems.quantize: the weight of {name or 'the model'}"
    if weight.is_meta:
        raise ValueError(f"{place} is on the meta device, and has no values")
    if not all(abs(extreme.item()) <= LARGEST_WEIGHT for extreme in weight.aminmax()):
        raise ValueError(f"{place} has NaN, or values beyond {LARGEST_WEIGHT:.0e}")
