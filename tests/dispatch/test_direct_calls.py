"""`gems.ops.mm(a, b)` and the like."""

import pytest
import torch
import torch.nn.functional as F

import gems
from tests.support import make

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("name", "arguments", "served"),
    [
        ("mm", lambda: (make(3, 4), make(4, 5)), "mm.default"),
        ("add", lambda: (make(3), 2), "add.Tensor"),
        ("sum", lambda: (make(3, 4), [1]), "sum.dim_IntList"),
        ("softmax", lambda: (make(3, 4), -1), "_softmax.default"),
        ("linear", lambda: (make(2, 3, 4), make(5, 4), make(5)), "addmm.default"),
        ("cat", lambda: ([make(2), make(3)],), "cat.default"),
        # It is also the name of a family's package.
        ("convolution", lambda: (make(1, 2, 5), make(3, 2, 3), None, [1], [0], [1], False, [0], 1), None),
    ],
)
@pytest.mark.parametrize("grad_mode", [torch.enable_grad, torch.inference_mode])
def test_a_call_runs_on_gems_and_registers_nothing(name, arguments, served, grad_mode):
    given = arguments()
    with grad_mode(), gems.record() as calls:
        actual = getattr(gems.ops, name)(*given)
    assert calls.handled == {served or f"{name}.default": 1} and gems.registered_ops() == []
    torch.testing.assert_close(actual, getattr(torch.ops.aten, name)(*given))


def test_factories_in_place_forms_and_out():
    with gems.record() as calls:
        x = gems.ops.full([2, 2], 3.0, device=gems.device())
        out = torch.empty_like(x)
        assert gems.ops.mul_(x, 2) is x and gems.ops.mm(x, x, out=out) is out
    assert out.tolist() == [[72, 72]] * 2 and (x._version, out._version) == (1, 1)
    assert calls.handled == {"full.default": 1, "mul_.Tensor": 1, "mm.out": 1}


def test_gradients_are_recorded():
    x = make(5).requires_grad_()
    actual, expected = (torch.autograd.grad(gelu(x).sum(), x) for gelu in (gems.ops.gelu, F.gelu))
    torch.testing.assert_close(actual, expected)


def test_what_is_enabled_has_no_say():
    x = make(3)
    with gems.use_gems("sin", force=True), gems.record() as calls:
        gems.ops.cos(x), gems.ops.sin(x), x.cos()
    assert calls.handled == {"cos.default": 1, "sin.default": 1}


def test_torch_compile_leaves_the_call_to_gems():
    x, cos = make(3), gems.ops.cos
    with gems.record() as calls:
        actual = torch.compile(lambda x: cos(x + 1) * 2, backend="eager")(x)
    torch.testing.assert_close(actual, (x + 1).cos() * 2)
    assert calls.handled == {"cos.default": 1}


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda a: gems.ops.mm(a.cfloat(), a.cfloat()), "mm.default: dtype complex"),
        (lambda a: gems.ops.mm(a, a[:1]), "mm.default: invalid argument"),
        (lambda a: gems.ops.mm(a.to_sparse(), a), "mm.default: layout"),
        (lambda a: gems.ops.mm(a, a.to("meta")), "mm.default: .*no device 'meta'"),
        (lambda a: gems.ops.clone(a, out=torch.empty_like(a)), "clone.out: gems has no kernel"),
    ],
)
def test_it_raises_where_enable_would_fall_back(call, reason):
    a = make(2, 2)
    with pytest.raises(RuntimeError, match=f"gems cannot serve this call of {reason}"):
        call(a)
    with gems.record() as calls:
        a @ a
    assert not calls.handled


def test_names():
    from gems.ops import mm

    assert mm is gems.ops.mm and {"mm", "add_", "layer_norm"} <= set(dir(gems.ops))
    with pytest.raises(AttributeError, match="gems has no op 'svd'"):
        gems.ops.svd(make(2, 2))
