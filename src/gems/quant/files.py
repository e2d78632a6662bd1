"""Saves and loads quantised models as safetensors. docs/quantisation.md describes the file."""

import json
import os
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..userfiles import FileError, StrPath, check_version
from .layers import QuantizedModule, convert, matrix_of
from .models import Quantized, bytes_of, obstacle_in, require_module
from .packing import FORMATS, Format

KIND, VERSION = "gems-quantized", 1
# Marks buffers that a state dict leaves out. Only a model on the meta device takes them from the file.
_TRANSIENT = "transient:"


class _Layer(NamedTuple):
    format: Format
    shape: tuple[int, ...]


def save_quantized(model: nn.Module, path: StrPath) -> None:
    """Writes all the tensors of a model that `gems.quantize` has changed."""
    require_module(model, "save_quantized")
    safetensors = _safetensors()
    layers = {
        name: {"format": module.format.name, "shape": module.matrix_shape}
        for name, module in model.named_modules()
        if isinstance(module, QuantizedModule)
    }
    if not layers:
        raise ValueError("gems.save_quantized: the model has no quantised layer; call gems.quantize first")
    stored, aliases, first_names = {}, {}, dict[int, str]()
    for name, tensor in _tensors_of(model).items():
        if (first := first_names.setdefault(id(tensor), name)) != name:
            aliases[name] = first
        else:
            # A copy, since safetensors refuses tensors that share memory.
            stored[name] = tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
    tables = {"layers": json.dumps(layers), "aliases": json.dumps(aliases)}
    try:
        safetensors.torch.save_file(stored, path, {"format": KIND, "version": str(VERSION), **tables})
    except (OSError, safetensors.SafetensorError) as error:
        raise FileError(path, f"cannot be written: {error}") from None


def load_quantized(model: nn.Module, path: StrPath) -> Quantized:
    """Makes an unquantised model, which may be on the meta device, the same as the one that was saved.

    If the file does not fit the model, it raises before it changes anything.
    """
    require_module(model, "load_quantized")
    layers, stored = _read(path)
    modules, before = dict(model.named_modules()), bytes_of(model)
    for name, layer in layers.items():
        if problem := _misfit(modules.get(name), layer, stored.get(_within(name, "packed_weight"))):
            raise FileError(path, f"cannot quantise {name or 'the model'}: {problem}")
    replaced = {modules[name] for name in layers}
    paths = [name for name, module in model.named_modules(remove_duplicate=False) if module in replaced]
    targets = _targets(model, {_within(name, "weight") for name in paths})
    _require_fit(path, targets, stored, {_within(name, "packed_weight") for name in paths})

    packed: dict[int, nn.Parameter] = {}  # Tied layers get one.
    for name, layer in layers.items():
        words, device = stored[_within(name, "packed_weight")], matrix_of(modules[name]).device
        if id(words) not in packed:
            copy = words.to("cpu" if device.type == "meta" else device, copy=True)
            packed[id(words)] = nn.Parameter(copy, requires_grad=False)
        convert(modules[name], packed[id(words)], layer.format)
    for name, target in targets.items():
        _fill(target, stored[name])
    return Quantized({name: layer.format.name for name, layer in layers.items()}, {}, before, bytes_of(model))


def _safetensors() -> Any:
    try:
        import safetensors.torch
    except ImportError:
        raise ImportError("saving and loading quantised models needs: pip install safetensors") from None
    return safetensors


def _within(module: str, name: str) -> str:
    return f"{module}.{name}" if module else name


def _tensors_of(model: nn.Module) -> dict[str, Tensor]:
    """By their names in the file. A shared tensor is there under each of its names."""
    persistent = model.state_dict(keep_vars=True).keys()
    markers = {id(each.dtype_marker) for each in model.modules() if isinstance(each, QuantizedModule)}
    buffers = [pair for pair in model.named_buffers(remove_duplicate=False) if id(pair[1]) not in markers]
    return {
        **dict(model.named_parameters(remove_duplicate=False)),
        **{name if name in persistent else _TRANSIENT + name: buffer for name, buffer in buffers},
    }


def _read(path: StrPath) -> tuple[dict[str, _Layer], dict[str, Tensor]]:
    """The tensors are mapped from the file."""
    safetensors = _safetensors()
    try:
        with safetensors.safe_open(os.fspath(path), "pt") as file:
            metadata, names = file.metadata() or {}, file.keys()
            if metadata.get("format") != KIND:
                raise FileError(path, "was not written by gems.save_quantized")
            version = metadata.get("version", "")
            check_version({"version": int(version) if version.isdecimal() else None}, path, VERSION)
            stored = {name: file.get_tensor(name) for name in names}
    except (OSError, safetensors.SafetensorError) as error:
        raise FileError(path, f"cannot be read as safetensors: {error}") from None
    try:
        described, aliases = (json.loads(metadata[table]).items() for table in ("layers", "aliases"))
        layers = {name: _Layer(FORMATS[each["format"]], tuple(each["shape"])) for name, each in described}
        return layers, stored | {alias: stored[name] for alias, name in aliases}
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
        raise FileError(path, "its tables of layers and aliases are damaged") from None


def _misfit(module: nn.Module | None, layer: _Layer, words: Tensor | None) -> str | None:
    if module is None:
        return "the model has no such module"
    if isinstance(module, QuantizedModule):
        return "it is quantised already"
    if obstacle := obstacle_in(module):
        return obstacle
    if (shape := tuple(matrix_of(module).shape)) != layer.shape:
        return f"its weight has the shape {shape}, and the file's has {layer.shape}"
    if words is None or words.dtype != torch.int32 or words.shape != layer.format.packed_shape(*shape):
        return "its packed weight is missing or damaged"
    return None


def _targets(model: nn.Module, replaced: set[str]) -> dict[str, Tensor]:
    """The model's tensors that stay, and need values."""
    return {
        name: tensor
        for name, tensor in _tensors_of(model).items()
        if name not in replaced and (tensor.is_meta or not name.startswith(_TRANSIENT))
    }


def _require_fit(
    path: StrPath, targets: dict[str, Tensor], stored: dict[str, Tensor], packed: set[str]
) -> None:
    for name, target in targets.items():
        if name not in stored:
            raise FileError(path, f"lacks the model's {name}")
        if stored[name].shape != target.shape:
            shapes = tuple(stored[name].shape), tuple(target.shape)
            raise FileError(path, f"{name} has the shape {shapes[0]}, and the model's has {shapes[1]}")
    for name in sorted(stored.keys() - targets.keys() - packed):
        if not name.startswith(_TRANSIENT):
            raise FileError(path, f"has {name}, which the model lacks")


@torch.no_grad()
def _fill(target: Tensor, values: Tensor) -> None:
    """The tensor stays the same object, so that it stays tied, and keeps its dtype."""
    if target.is_meta:
        values = values.to(target.dtype, copy=True)
        is_parameter = isinstance(target, nn.Parameter)
        torch.utils.swap_tensors(
            target, nn.Parameter(values, target.requires_grad) if is_parameter else values
        )
    else:
        target.copy_(values)
