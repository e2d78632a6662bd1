import copy
import pickle

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import gems

from ..support import DEVICE, make
from .reference import quantized_with_twin, unpacked

FORMATS = ["int8", "int4"]
# No group divides the inputs, and no panel the outputs.
INPUTS, OUTPUTS = 150, 70
on_cpu = pytest.mark.skipif(DEVICE.type != "cpu", reason="concerns the CPU's kernels")


def linear(inputs=INPUTS, outputs=OUTPUTS, weight=None, **options):
    torch.manual_seed(0)
    layer = nn.Linear(inputs, outputs, device=DEVICE, **options)
    if weight is not None:
        layer.weight.data.copy_(weight)
    return layer


def relative_error(actual, expected):
    return float((actual.double() - expected.double()).norm() / expected.double().norm())


def whole_steps(*shape):
    """Inputs that rounding to int8 leaves as they are: integers, with 127 in every group of 32."""
    x = make(*shape, dtype=torch.int64, low=-127, high=128).float()
    x[..., ::32] = 127
    return x


@pytest.mark.parametrize(("format", "most"), [("int8", 0.006), ("int4", 0.075)])
def test_weights_are_rounded_to_the_nearest_code(format, most):
    torch.manual_seed(0)
    original = torch.randn(OUTPUTS, INPUTS)
    layer = linear(weight=original)
    assert dict(gems.quantize(layer, format)) == {"": format}
    weight, scale = unpacked(layer.packed_weight, format, OUTPUTS, INPUTS)
    assert relative_error(weight, original) < most
    # Only the extremes of a group may lie beyond its codes.
    assert ((weight - original).abs() > 0.5001 * scale).float().mean() < 0.01
    assert_close(layer.weight.cpu(), weight.float())


@pytest.mark.parametrize("format", FORMATS)
def test_awkward_weights(format):
    torch.manual_seed(0)
    noise = torch.randn(INPUTS)
    original = torch.stack([noise * 0, noise * 0 - 3, noise * 1e-25, noise * 1e25, noise + 100])
    layer = linear(outputs=5, weight=original)
    gems.quantize(layer, format)
    weight = layer.weight.cpu()
    assert torch.equal(weight[:2], original[:2])
    assert max(map(relative_error, weight[2:], original[2:])) < 0.1


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("shape", [(), (1, 3), (14,), (2, 35), (0,)], ids=str)
def test_a_layer_multiplies_by_its_rounded_weight(format, shape):
    layer, x = linear(), whole_steps(*shape, INPUTS)
    _, twin = quantized_with_twin(layer, format)
    with gems.record() as calls, torch.no_grad():
        assert_close(layer(x), twin(x), rtol=1e-5, atol=5e-4)
    assert calls.handled == {"gems.quantized_linear": 1}


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("rows", [1, 14])
@torch.no_grad()
def test_half_types_and_strided_inputs(format, rows):
    layer = linear(1100, 1030, bias=False)
    _, twin = quantized_with_twin(layer, format)
    x = make(1100, 2 * rows, dtype=torch.bfloat16).T[::2]
    result = layer.bfloat16()(x)
    assert result.dtype == layer.weight.dtype == torch.bfloat16
    assert relative_error(result, twin(x.float())) < 0.006


@on_cpu
@pytest.mark.parametrize("sign", [1, -1])
@torch.no_grad()
def test_int8_activations_do_not_overflow_at_their_extremes(sign):
    weight = torch.tensor([15.0, 0.0]).repeat_interleave(32).view(2, 32)
    weight[:, 0] = 15 - weight[:, 0]
    layer, x = linear(32, 2, weight, bias=False), torch.full((32,), sign * 127.0)
    gems.quantize(layer, "int4")
    assert torch.equal(layer(x), weight @ x)


@pytest.mark.parametrize("format", FORMATS)
@torch.no_grad()
def test_a_row_of_zeros_or_with_nan_leaves_the_others_alone(format):
    layer, x = linear(), whole_steps(4, INPUTS)
    x[0], x[1, 5], x[2, -1] = 0, torch.nan, torch.inf
    gems.quantize(layer, format)
    result = layer(x)
    assert torch.equal(result[0], layer.bias) and torch.equal(result[3], layer(x[3]))
    assert not result[1:3].isfinite().any()


@torch.no_grad()
def test_autocast():
    layer, x = linear(), make(14, INPUTS)
    _, twin = quantized_with_twin(layer, "int8")
    with torch.autocast(DEVICE.type, torch.bfloat16):
        result = layer(x)
    assert result.dtype == torch.bfloat16 and relative_error(result, twin(x)) < 0.006


def test_training_gets_a_clear_error():
    layer = linear()
    gems.quantize(layer, "int8")
    loss = layer(make(3, INPUTS).requires_grad_()).sum()
    with pytest.raises(NotImplementedError, match="train the model first"):
        loss.backward()


def test_bad_inputs_get_clear_errors():
    layer = linear()
    gems.quantize(layer, "int4")
    with pytest.raises(ValueError, match="does not fit 150 features"):
        layer(make(3, INPUTS - 1))
    with pytest.raises(ValueError, match="not float64"):
        layer(make(3, INPUTS, dtype=torch.float64))
    layer.packed_weight.data = layer.packed_weight[1:]
    with pytest.raises(ValueError, match="not a packed one"):
        layer(make(3, INPUTS))


@torch.no_grad()
def test_copies_pickles_and_traced_graphs():
    layer, x = linear(), make(3, INPUTS)
    gems.quantize(layer, "int8")
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    for other in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)), compiled):
        assert torch.equal(other(x), layer(x))
