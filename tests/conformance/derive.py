"""Turn a call of one form of an op into calls of another: in place, out=, Scalar, _foreach_.

Stock is the oracle, so a derived call need not mean what its source meant, nor even be valid.
"""

import functools

import torch

from .calls import Call, convert, leaves, stem
from .differences import is_fatal_to_stock
from .outcome import asserts_on_device, run
from .semantics import is_pointwise

# Ops that take the arguments of another, whose samples they borrow.
BORROWS = {
    "_conv_depthwise2d": "convolution",
    "_index_put_impl": "index_put",
    "_native_batch_norm_legit_no_training": "_native_batch_norm_legit",
    "_unsafe_index": "index",
    "_unsafe_index_put": "index_put",
    "_upsample_bicubic2d_aa": "_upsample_bilinear2d_aa",
    "_upsample_bicubic2d_aa_backward": "_upsample_bilinear2d_aa_backward",
    "and": "bitwise_and",
    "lshift": "bitwise_left_shift",
    "norm": "linalg_vector_norm",
    "or": "bitwise_or",
    "rand_like": "randn_like",
    "rshift": "bitwise_right_shift",
    "xor": "bitwise_xor",
}
_MISSING = object()


def source_stems(name):
    own = stem(name)
    return [own, BORROWS[own]] if own in BORROWS else [own]


def _inputs(op):
    return [argument for argument in op._schema.arguments if not argument.is_out]


def _outs(op):
    return [argument.name for argument in op._schema.arguments if argument.is_out]


def is_inplace(op):
    return any(argument.alias_info and argument.alias_info.is_write for argument in _inputs(op)[:1])


def is_foreach(op):
    return op.__name__.startswith("_foreach_")


def _fit(value, kind, like):
    """`value` as the schema type `kind`. A number that becomes a tensor goes beside `like`."""
    if kind.startswith("Optional["):
        return None if value is None else _fit(value, kind[len("Optional[") : -1], like)
    if isinstance(value, torch.Tensor):
        if kind in ("number", "float") and value.numel():
            number = value.flatten()[-1].item()
            return float(number) if kind == "float" else number
        return value if kind == "Tensor" else _MISSING
    if isinstance(value, bool | int | float):
        if kind == "Tensor":
            return torch.tensor(value, device=like.device) if like is not None else _MISSING
        if kind == "List[int]" and type(value) is int:
            return [value]
        fits = {"number": True, "float": type(value) is not bool}.get(kind, kind == type(value).__name__)
        return value if fits else _MISSING
    if isinstance(value, list | tuple):
        if kind == "int" and len(value) == 1:
            return _fit(value[0], kind, like)
        return value if kind.startswith("List[") else _MISSING
    return _MISSING if value is None or kind in ("Tensor", "number", "float", "bool") else value


def _arguments(source, op):
    """The source's arguments as `op`'s inputs: by name, else by position. None if one is missing."""
    theirs, ours = _inputs(source.function), _inputs(op)
    kinds = {argument.name: str(argument.type) for argument in theirs}
    names = {argument.name for argument in ours}
    like = next(iter(source.tensors), None)
    arguments = {}
    for position, argument in enumerate(ours):
        name, kind = argument.name, str(argument.type)
        if name not in kinds and position < len(theirs) and theirs[position].name not in names:
            name = theirs[position].name if not argument.has_default_value() else name
        if is_foreach(op) and not is_foreach(source.function):
            kind = "number" if name != "self" and argument.name == "scalars" else kind
            kind = {"List[Tensor]": "Tensor", "List[number]": "number"}.get(kind, kind)
        value = source.kwargs.get(name, _MISSING)
        is_number_as_tensor = kind == "Tensor" and not isinstance(value, torch.Tensor)
        if value is not _MISSING and (kinds[name] != kind or (is_number_as_tensor and is_foreach(op))):
            value = _fit(value, kind, like)
        if value is not _MISSING:
            arguments[argument.name] = value
        elif not argument.has_default_value():
            if argument.name == "scalars" or (is_foreach(op) and kind == "number"):
                arguments[argument.name] = 1.5
            elif kind.startswith("Optional["):
                arguments[argument.name] = None
            else:
                return None
    return arguments


def _common_shape(arguments):
    try:
        return torch.broadcast_shapes(*(v.shape for v in leaves(arguments) if isinstance(v, torch.Tensor)))
    except RuntimeError:
        return None


def _widened(tensor, shape):
    if shape is None or not isinstance(tensor, torch.Tensor) or tensor.shape == shape:
        return tensor
    return tensor.expand(shape).clone()


def _listed(op, arguments):
    """One call's arguments as lists of three tensors of different sizes."""
    shape = _common_shape(arguments)
    listed = {}
    for argument in _inputs(op):
        if argument.name not in arguments:
            continue
        value, kind = arguments[argument.name], str(argument.type)
        if kind == "List[Tensor]":
            whole = _widened(value, shape)
            value = [whole, whole.flatten()[1::2].clone(), whole.flatten()[:1].clone()]
        elif kind == "List[number]":
            value = [value, value if isinstance(value, bool) else value + 1, value]
        elif argument.name == "scalars":
            value = torch.tensor([value, value + 1, value], device="cpu")
        elif kind == "Tensor" and value.numel():
            value = value.flatten()[-1].clone()
        listed[argument.name] = value
    return listed


@functools.cache
def _functional_form(op):
    """The overload that takes `op`'s inputs and allocates its own results."""
    wanted = [(argument.name, str(argument.type)) for argument in _inputs(op)]
    packet = op.overloadpacket
    for candidate in (getattr(packet, name) for name in packet.overloads()):
        if [(argument.name, str(argument.type)) for argument in candidate._schema.arguments] == wanted:
            return candidate
    return None


def _with_outs(op, arguments, source):
    """Add out= tensors like the results, and full of a value that shows where nothing was written."""
    functional = _functional_form(op)
    outcome = run((Call(functional, (), arguments) if functional else source).copy())
    names = _outs(op)
    if outcome.error:
        results = source.tensors[:1] * len(names)
    else:
        results = list(outcome.result) if isinstance(outcome.result, tuple) else [outcome.result]
    if len(results) != len(names) or not all(isinstance(r, torch.Tensor | list) for r in results):
        return None

    def blank(result):
        if isinstance(result, list):
            return [blank(item) for item in result]
        return convert(torch.empty_like(result), lambda values: torch.full_like(values, 7))

    return arguments | {name: blank(result) for name, result in zip(names, results, strict=True)}


def derive(source, op):
    """A call of `op` made from `source`, or None."""
    if asserts_on_device(source):
        return None
    if source.function is op:
        return source
    arguments = _arguments(source, op)
    if arguments is None or (is_foreach(source.function) and not is_foreach(op)):
        return None
    if is_fatal_to_stock(op.__name__, arguments):
        return None
    if is_foreach(op) and not is_foreach(source.function):
        arguments = _listed(op, arguments)
    elif is_inplace(op) and is_pointwise(op.__name__):
        first = _inputs(op)[0].name
        if not isinstance(arguments[first], torch.Tensor):
            return None
        arguments[first] = _widened(arguments[first], _common_shape(arguments))
    functional = _functional_form(op)
    if functional and asserts_on_device(Call(functional, (), arguments)):
        return None
    if _outs(op):
        arguments = _with_outs(op, arguments, source)
    return None if arguments is None else Call(op, (), arguments)


def kinship(source_op, op):
    """Sorts first the sources whose calls need the least change."""
    ours, theirs = ([(a.name, str(a.type)) for a in _inputs(each)] for each in (op, source_op))
    if is_foreach(op):
        ours = [(name, kind.removeprefix("List[").removesuffix("]")) for name, kind in ours]
    return len(set(ours) ^ set(theirs))
