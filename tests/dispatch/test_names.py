"""The names that `only`, `unused` and `force` take."""

import warnings
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

import gems
from gems.backends.selection import selected_backend
from gems.dispatch import registry
from gems.dispatch.catalogue import operators_of
from gems.dispatch.flaggems import OPS_OF_FLAGGEMS_NAME
from gems.dispatch.functions import OPS_OF_FUNCTION
from gems.dispatch.names import meanings_on, overloads_named
from gems.interop.torch_internals import DispatchKey, has_kernel, run_kernel
from gems.userfiles import read_lines
from tests.support import make

pytestmark = pytest.mark.filterwarnings("error::UserWarning:tests")


def x(*shape):
    return make(*shape).requires_grad_()


def classes(*shape):
    return torch.zeros(shape, dtype=torch.int64, device=gems.device())


def image(dimensions):
    return x(2, 4, *[6] * dimensions)


def statistics():
    return make(4), make(4).abs()


def call(*arguments, **named):
    return arguments, named


def interpolations():
    modes = {1: ["linear"], 2: ["bilinear", "bicubic"], 3: ["trilinear"]}
    for n, linear in modes.items():
        for mode in ("nearest", "nearest-exact", "area", *linear):
            yield call(image(n), size=4, mode=mode)
    yield call(image(2), size=4, mode="bilinear", antialias=True)


def products():
    shapes = [(4,), (4, 4), (2, 4, 4)]
    return [call(x(*a), x(*b)) for a in shapes for b in shapes]


def each_rank(name, make_calls):
    return {name.format(n): lambda n=n: make_calls(n) for n in (1, 2, 3)}


def same(names, make_calls):
    return dict.fromkeys(names.split(), make_calls)


CALLS = {
    "linear": lambda: [
        call(x(*shape), x(5, 4), b) for shape in [(4,), (3, 4), (2, 3, 4)] for b in (x(5), None)
    ],
    "matmul": products,
    "einsum": lambda: [call("bij,bjk->bik", x(2, 3, 4), x(2, 4, 5))],
    **same("tensordot inner", lambda: [call(x(4, 4), x(4, 4))]),
    "grouped_mm": lambda: [call(make(2, 16, 16).bfloat16(), make(2, 16, 16).bfloat16().mT)],
    **each_rank(
        "conv{}d", lambda n: [call(image(n), x(4, 4 // g, *[3] * n), x(4), groups=g) for g in (1, 4)]
    ),
    **each_rank("conv_transpose{}d", lambda n: [call(image(n), x(4, 2, *[3] * n))]),
    "scaled_dot_product_attention": lambda: [call(*(x(2, 2, 8, 16) for _ in "qkv"), is_causal=True)],
    **same("softmax softmin log_softmax", lambda: [call(x(3, 4), -1)]),
    **same("layer_norm rms_norm", lambda: [call(x(3, 4), (4,), x(4))]),
    "group_norm": lambda: [call(image(2), 2, x(4), x(4))],
    "batch_norm": lambda: [call(image(2), *statistics(), x(4), x(4), mode) for mode in (False, True)],
    **same("cross_entropy nll_loss", lambda: [call(x(3, 4), classes(3)), call(image(2), classes(2, 6, 6))]),
    "embedding": lambda: [call(classes(3), x(5, 4))],
    "embedding_bag": lambda: [call(classes(2, 3), x(5, 4), mode=mode) for mode in ("sum", "mean", "max")],
    "dropout": lambda: [call(x(3, 4)), call(make(3, 4), inplace=True)],
    **each_rank("dropout{}d", lambda n: [call(image(n))]),
    **same("alpha_dropout feature_alpha_dropout", lambda: [call(image(2), training=True)]),
    **same("rand randn", lambda: [call(3, device=gems.device())]),
    **same("rand_like randn_like", lambda: [call(make(3))]),
    "randint": lambda: [call(5, (3,), device=gems.device())],
    "randint_like": lambda: [call(make(3), 5)],
    **each_rank("max_pool{}d", lambda n: [call(image(n), 2)]),
    **each_rank("avg_pool{}d", lambda n: [call(image(n), 2)]),
    **each_rank("adaptive_max_pool{}d", lambda n: [call(image(n), 4)]),
    **each_rank("adaptive_avg_pool{}d", lambda n: [call(image(n), 4), call(image(n), 1)]),
    "max_unpool1d": lambda: [call(make(2, 4, 6), classes(2, 4, 6), 2)],
    "interpolate": interpolations,
    "grid_sample": lambda: [call(image(2), x(2, 3, 3, 2), align_corners=True)],
    "pad": lambda: [
        call(image(n), [1] * 2 * n, mode) for n in (1, 2, 3) for mode in ("constant", "reflect", "replicate")
    ],
    "fold": lambda: [call(x(2, 4, 4), 3, 2)],
    **same("unfold pixel_shuffle pixel_unshuffle", lambda: [call(image(2), 2)]),
    "prelu": lambda: [call(image(2), x(4))],
    **same("instance_norm normalize relu relu6 selu celu logsigmoid", lambda: [call(image(2))]),
    **same("gelu silu mish elu hardswish leaky_relu softplus glu sigmoid tanh", lambda: [call(image(2))]),
    **same("mse_loss smooth_l1_loss huber_loss", lambda: [call(x(3), make(3))]),
    **same("argsort msort square", lambda: [call(make(5))]),
    "unique": lambda: [call(make(5)), call(make(5, 2), dim=0)],
    "cdist": lambda: [call(x(3, 4), x(5, 4), 1)],
    "pdist": lambda: [call(x(3, 4))],
    "ctc_loss": lambda: [call(x(5, 2, 3), classes(2, 1), [5, 4], [1, 1], 2, "sum")],
    "fake_quantize_per_tensor_affine": lambda: [call(x(3), 0.1, 0, -8, 7)],
    "fake_quantize_per_channel_affine": lambda: [call(x(3), make(3), classes(3).int(), 0, -8, 7)],
    **same("concat concatenate hstack vstack", lambda: [call([x(3), x(3)])]),
    "tile": lambda: [call(x(3), (2,))],
    "take_along_dim": lambda: [call(x(3, 4), classes(3, 1), 1)],
    "clip": lambda: [call(make(3), 0, 1)],
    "outer": lambda: [call(x(3), x(4))],
}

# The copies, sums and arithmetic that torch puts around a function's own ops.
GLUE = """
    copy clone _to_copy fill zero zeros zeros_like new_zeros ones_like scalar_tensor arange repeat sum
    add sub mul div neg pow rsqrt clamp_min remainder eq ge gt where masked_fill
""".split()


class Watching(TorchDispatchMode):
    """Notes the overloads that stock torch calls, of those that gems has."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, overload, types, args=(), kwargs=None):
        if overload.__name__ in operators_of(selected_backend()):
            self.seen.add(overload.__name__)
        elif has_kernel(overload, "CompositeExplicitAutograd") and overload.__name__.startswith("rand"):
            with self:  # These allocate, and then draw in place.
                return run_kernel(overload, DispatchKey.CompositeExplicitAutograd, args, kwargs or {})
        return overload(*args, **kwargs or {})


def registered(*arguments, **named):
    with gems.use_gems(*arguments, **named):
        return set(gems.registered_ops())


def test_every_function_of_the_table_is_tried():
    assert OPS_OF_FUNCTION.keys() <= CALLS.keys()


@pytest.mark.parametrize("name", CALLS)
def test_a_function_covers_the_ops_that_torch_runs_for_it(name):
    if name == "rms_norm" and gems.device().type == "cpu":
        pytest.skip("torch has no op for it here; the next test has gems' own")
    backend = selected_backend()
    function, spelling = (getattr(F, name), f"F.{name}") if hasattr(F, name) else (getattr(torch, name), name)
    covered = overloads_named(backend, spelling)
    for arguments, named in CALLS[name]():
        with Watching() as watching:
            result = function(*arguments, **named)
            if result.requires_grad:
                result.backward(torch.ones_like(result))
        assert watching.seen & covered
        assert watching.seen - covered - overloads_named(backend, GLUE) == set()


@pytest.mark.parametrize("name", ["rms_norm", "scaled_dot_product_attention", "dropout"])
def test_a_function_that_gems_redirects_is_served_under_its_name(name):
    arguments, named = next(iter(CALLS[name]()))
    with gems.use_gems(only=name, force=name, random="fast"), gems.record() as calls:
        getattr(F, name)(*arguments, **named).sum().backward()
    assert len(calls.handled) >= 2 and not calls.fallbacks


@pytest.mark.quick
def test_an_op_keeps_its_name():
    backend = selected_backend()
    overloads = {name: name.partition(".")[0] for name in operators_of(backend)}
    for op in {*overloads.values(), *(op.removesuffix("_") for op in overloads.values())}:
        expected = {name for name, its_op in overloads.items() if its_op in (op, f"{op}_")}
        assert overloads_named(backend, op) == expected
    # A new op with a function's name would take that name's backward pass away.
    shadowed = OPS_OF_FUNCTION.keys() & set(overloads.values())
    assert shadowed == {"embedding", "relu", "celu", "pixel_shuffle", "pixel_unshuffle"}


@pytest.mark.quick
def test_families():
    meanings = meanings_on(selected_backend())
    assert {"_softmax.default", "native_layer_norm_backward.default"} <= meanings["norms"]
    assert "where.self" in meanings["pointwise"] and "multinomial.default" in meanings["ops.random"]
    assert "convolution_backward.default" in meanings["ops.convolution"] - meanings["convolution"]
    assert not registered(unused="blas", force=True) & registered("linear", force=True)


@pytest.mark.quick
def test_every_name_of_flaggems_is_taken():
    lines = read_lines(Path(__file__).with_name("flaggems_names.txt"))
    names = {name for _, line in lines for name in line.split()}
    assert OPS_OF_FLAGGEMS_NAME.keys() <= names <= meanings_on(selected_backend()).keys()
    declared = {*registry.operators, *(name.partition(".")[0] for name in registry.operators)}
    assert {op for ops in OPS_OF_FLAGGEMS_NAME.values() for op in ops} - declared == set()


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("sum_dim", lambda a: a.sum(0)),
        ("mm_out", lambda a: torch.mm(a, a, out=torch.empty_like(a))),
        ("true_divide", lambda a: a / a),
        ("greater_scalar", lambda a: a.greater(0)),
        ("clip_", lambda a: a.clip_(0, 1)),
        ("square_out", lambda a: torch.square(a, out=torch.empty_like(a))),
        ("fill_scalar_", lambda a: a.fill_(1)),
        ("diag", lambda a: a.diag()),
    ],
)
def test_a_name_of_flaggems_switches_its_function(name, function):
    a = make(4, 4)
    with gems.use_gems(only=name, force=True), gems.record() as chosen:
        function(a)
    with gems.use_gems(only=[name, "cos"], unused=name, force=True), gems.record() as left_out:
        function(a)
    assert chosen.handled.total() == 1 and not left_out.handled


def test_a_name_of_flaggems_whose_op_gems_lacks_selects_nothing():
    assert registered("cos", unused="kron", force=True) == registered("cos", force=True)
    for only, expected in (("kron", set()), (["kron", "mm_out"], {"mm.out"})):
        with pytest.warns(UserWarning, match="no kernel for 'kron'") as caught:
            assert registered(only, force=True) == expected
        assert len(caught) == 1
    with pytest.warns(UserWarning, match="forcing 'kron' has no effect: gems has no kernel"):
        registered("cos", force=["cos", "kron"])


def test_force_takes_the_named_ops_and_leaves_the_rest_to_the_rules(either_entry):
    a = make(2)

    def outcomes(**named):
        with gems.use_gems(**named), gems.record() as calls:
            a.softmax(0), a.cos(), a.cumsum(0)
        return set(calls.handled), {name for name, _ in calls.fallbacks}

    served, declined = outcomes()
    forced = {"_softmax.default", "cos.default"}
    assert outcomes(force=iter(["softmax", "cos"])) == (served | forced, declined - forced)
    assert outcomes(force=[]) == (served, declined)


def test_force_by_name_registers_those_ops_alone(rules_that_serve_nothing, monkeypatch):
    assert registered(force="layer_norm") == {
        "native_layer_norm.default",
        "native_layer_norm_backward.default",
    }
    with pytest.raises(ValueError, match="did you mean layer_norm"):
        gems.enable(force="layernorm")
    everything = registered(force=1)
    monkeypatch.setenv("GEMS_FORCE", "1")
    assert registered(force="layer_norm") == everything > {"add.Tensor"}


def test_names_in_force_keep_a_seeds_numbers():
    ones = torch.ones(1, 2, 64, 16, device=gems.device())

    def draws():
        torch.manual_seed(0)
        attended = F.scaled_dot_product_attention(ones, ones, ones, dropout_p=0.5)
        return torch.stack([F.dropout(ones), torch.rand_like(ones), attended])

    stock, names = draws(), ["dropout", "ops.random", "scaled_dot_product_attention"]
    with pytest.warns(UserWarning, match='forcing.*random="fast"'), gems.use_gems(names, force=names):
        torch.testing.assert_close(draws(), stock)
    with gems.use_gems(names, force=names, random="fast"):
        assert not any(map(torch.allclose, draws(), stock))


@pytest.mark.parametrize(
    ("named", "message"),
    [
        ({"only": "add"}, "registers no op: left to torch by default"),
        ({"only": "randn", "force": True, "random": "torch"}, "registers no op.*seed"),
        ({"only": "linear", "unused": "blas", "force": True}, "registers no op.*select none"),
        ({"only": "add", "force": ["add", "softmax"]}, "forcing 'softmax' has no effect.*`only`"),
    ],
)
def test_arguments_without_effect_warn_at_the_callers_line(named, message, rules_that_serve_nothing):
    with pytest.warns(UserWarning, match=message) as caught, gems.use_gems(**named):
        gems.enable(**named)
    assert [each.filename for each in caught] == [__file__] * 2


def test_asking_for_nothing_is_silent():
    with warnings.catch_warnings(action="error"):
        assert registered(only=()) == registered(only=iter([]), force="add") == set()
        with gems.verify(only="softmax") as verified:
            make(3).softmax(0)
    assert verified.compared == {"_softmax.default": 1}
