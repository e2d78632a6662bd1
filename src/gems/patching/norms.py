"""RMS norms, and the layer norm of a sum that closes each half of a BERT's layer."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..fused import add_layer_norm, rms_norm
from .forwards import can_fuse, fusion_of, is_untouched, stock
from .proofs import Binding, Fusion, Unproven, dummy, original, probing, read, the_one_that_agrees

_RMS_WORDS = "dtype eps float float32 mean pow rsqrt square to torch type_as variance_epsilon weight"


class _Form(NamedTuple):
    epsilon: str  # The attribute that holds it.
    offset: float  # Added to the weight.
    promotes: bool  # Whether a wider weight makes the result wider.


class Norm(NamedTuple):
    """The arguments of the fused norms."""

    weight: Tensor
    eps: float
    offset: float


def prove(module: nn.Module) -> Fusion:
    cls = type(module)
    bindings = read(cls, "forward", _RMS_WORDS)
    with probing() as make:
        x, weight, epsilons = make(3, 8), make(8), {"variance_epsilon": 0.25, "eps": 0.5}
        norm, squares = dummy(cls, weight=weight, **epsilons), x.square().mean(-1, keepdim=True)
        forms = {
            (name, offset): x / (squares + eps).sqrt() * (weight + offset)
            for name, eps in epsilons.items()
            for offset in (0.0, 1.0)
        }
        epsilon, offset = the_one_that_agrees(norm.forward(x), forms, "an RMS norm")
        form = _Form(epsilon, offset, promotes=norm.forward(x.bfloat16()).dtype == torch.float32)
    return Fusion("rms_norm", partial(_rms_norm, form), tuple(bindings))


def _rms_norm(form: _Form, self: Any, /, *args: Any, **kwargs: Any) -> Tensor:
    if len(args) != 1 or kwargs or not can_fuse(x := args[0], weight := self.weight):
        return stock(self, *args, **kwargs)
    if weight.shape != x.shape[-1:] or not weight.ndim:
        return stock(self, x)
    if form.promotes and weight.dtype != x.dtype:
        return (weight + form.offset) * rms_norm(x, None, getattr(self, form.epsilon))
    return rms_norm(x, weight, getattr(self, form.epsilon), offset=form.offset)


def rms_norm_of(module: Any, dtype: torch.dtype) -> Norm | None:
    """What a patched norm computes on that dtype, if it need not be called."""
    fusion: Any = fusion_of(module)
    if fusion is None or fusion.op != "rms_norm":
        return None
    (form,), weight = fusion.forward.args, module.weight
    if weight.dtype != dtype or weight.ndim != 1 or not can_fuse(weight):
        return None
    return Norm(weight, getattr(module, form.epsilon), form.offset)


def layer_norm_binding() -> Binding:
    return original(nn.LayerNorm, "forward")[0]


def layer_norm_of_sum(norm: Any, x: Tensor, residual: Tensor) -> tuple[Tensor, Tensor] | None:
    """`norm(x + residual)` and that sum, if the norm need not be called."""
    if type(norm) is not nn.LayerNorm or not is_untouched(norm):
        return None
    parameters = [each for each in (norm.weight, norm.bias) if each is not None]
    if not can_fuse(x, residual, *parameters) or x.shape != residual.shape:
        return None
    # Autocast on a GPU would give fp32, whatever the sum's dtype.
    dtype = torch.promote_types(x.dtype, residual.dtype)
    is_widened = torch.is_autocast_enabled(x.device.type) and dtype != torch.float32
    if is_widened or tuple(norm.normalized_shape) != x.shape[-1:]:
        return None
    return add_layer_norm(x, residual, norm.weight, norm.bias, norm.eps)


def prove_output(module: Any) -> Fusion:
    bindings = read(type(module), "forward", "LayerNorm dense dropout")
    if type(getattr(module, "LayerNorm", None)) is not nn.LayerNorm:
        raise Unproven("it has no LayerNorm")
    with probing() as make:
        x, residual = make(2, 8), make(2, 8)
        output = dummy(type(module), dense=torch.sin, dropout=torch.cos, LayerNorm=torch.tanh)
        expected = {None: (x.sin().cos() + residual).tanh()}
        the_one_that_agrees(output.forward(x, residual), expected, "the norm of a sum")
    return Fusion("add_layer_norm", _output, (*bindings, layer_norm_binding()))


def _output(self: Any, /, *args: Any, **kwargs: Any) -> Tensor:
    if len(args) != 2 or kwargs:
        return stock(self, *args, **kwargs)
    x, residual = self.dropout(self.dense(args[0])), args[1]
    fused = layer_norm_of_sum(self.LayerNorm, x, residual)
    return fused[0] if fused else self.LayerNorm(x + residual)
