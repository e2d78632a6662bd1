"""Every fused op passes opcheck, compiles whole, and says what is wrong with bad input."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

import gems
from gems import fused
from gems.fused import projections

from ..support import DEVICE, make, tensor
from .references import assert_near, kernel_of
from .test_fused_experts import mixture


def rows():
    return make(3, 7, 200)


def cache():
    return make(6, 4, 3, 16)


def labels(last=5):
    return tensor([1, -100, last])


def delta_rule_inputs(length):
    q, k, v = (make(2, length, heads, size) / 32 for heads, size in ((2, 24), (2, 24), (4, 40)))
    return q, k, v, make(2, length, 4, high=0), make(2, length, 4, low=0, high=1), make(2, 4, 24, 40)


ARGUMENTS = {
    "rms_norm": lambda: (rows(), make(200)),
    "add_rms_norm": lambda: (rows(), rows(), make(200)),
    "add_layer_norm": lambda: (rows(), rows(), make(200), make(200)),
    "silu_and_mul": lambda: (rows(), rows()),
    "gelu_and_mul": lambda: (rows(),),
    # Tracing changes the gradients' strides, and so the order of torch's sum for cos and sin, which cancels.
    "rotary_embedding": lambda: (
        make(2, 19, 4, 64).double().transpose(1, 2),
        make(2, 2, 19, 64).double(),
        make(19, 64).double(),
        make(19, 64).double(),
    ),
    "multimodal_rotary_embedding": lambda: (
        *(make(2, heads, 19, 64).double() for heads in (4, 2)),
        *(make(3, 19, 64).double() for _ in range(2)),
        [8, 12, 12],
    ),
    "cross_entropy": lambda: (make(3, 50), labels()),
    "linear_cross_entropy": lambda: (make(3, 24), make(301, 24), labels()),
    "linear_log_probs": lambda: (make(3, 24), make(301, 24), labels()),
    "linear_dpo_loss": lambda: (make(2, 3, 24) / 9, make(301, 24) / 9, labels().repeat(2, 1), make(2)),
    "linear_grpo_loss": lambda: (make(2, 3, 24), make(301, 24), labels().repeat(2, 1), make(2)),
    "linear_distillation_loss": lambda: (make(3, 24) / 9, make(301, 24) / 9, make(3, 8) / 9, make(301, 8)),
    "mixture_of_experts": lambda: mixture(30),
    "repetition_penalty": lambda: (make(3, 100), make.index(100, 3, 5), 1.3),
    "topk_softmax": lambda: (make(2, 9, 60), 4),
    "grouped_matmul": lambda: (make(400, 20), make(2, 30, 20).mT, tensor([3, 390], torch.int32)),
    "gated_delta_rule": lambda: delta_rule_inputs(20),
    "sample_tokens": lambda: (make(4000, 30),),
    "adamw_step": lambda: (make(9), make(9), make(9), make(9).abs(), 3),
    "write_paged_cache": lambda: (make(3, 3, 16), make(3, 3, 16), cache(), cache(), labels().int()),
    "paged_latent_attention": lambda: (
        *make(2, 5, 60).split([48, 12], -1),
        *make(6, 5, 60).split([48, 12], -1),
        tensor([[4, 0], [1, 3]]),
        tensor([3, 9], torch.int32),
        0.01,
    ),
}
WITHOUT_GRADIENTS = ("sample_tokens", "adamw_step", "write_paged_cache", "paged_latent_attention")
WITH_GRADIENTS = [name for name in ARGUMENTS if name not in WITHOUT_GRADIENTS]


def arguments_of(name):
    torch.manual_seed(0)
    is_trained = name not in WITHOUT_GRADIENTS
    return tree_map_only(
        torch.Tensor, lambda x: x.requires_grad_(is_trained and x.is_floating_point()), ARGUMENTS[name]()
    )


class Spy(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        if getattr(function, "namespace", None) == "gems":
            self.call = function, args
        return function(*args, **kwargs or {})


def test_every_op_is_listed():
    assert set(fused.__all__) - set(ARGUMENTS) == {
        "attention",
        "paged_attention",
        "quantize_fp8",
        "block_scaled_matmul",
    }


def opcheck(function, *arguments):
    with Spy() as spy:
        function(*arguments)
    with gems.record() as calls:
        torch.library.opcheck(*spy.call)
    assert calls.handled[spy.call[0].name().replace("::", ".")]


@pytest.mark.parametrize("name", ARGUMENTS)
def test_opcheck(name):
    opcheck(getattr(fused, name), *arguments_of(name))


def test_opcheck_of_attention_with_sinks():
    q, k, v, sinks = (make(*shape).requires_grad_() for shape in [(2, 3, 9, 16)] * 3 + [(3,)])
    opcheck(lambda: fused.attention(q, k, v, sinks=sinks))


def test_opcheck_of_the_ops_that_patched_models_decode_with():
    x, weights = make(1, 1, 64), [make(64, 112), make(112, 64), make(112, 64)]
    opcheck(projections.linear, x, weights[1], make(112))
    opcheck(projections.gated_mlp, x, *weights, "silu_and_mul")


@pytest.mark.parametrize("name", ARGUMENTS)
def test_compiles_whole(name):
    def outcome(function):
        arguments = arguments_of(name)
        with gems.record() as calls:
            results = [each for each in tree_leaves(function(*arguments)) if each is not None]
        assert calls.handled[kernel_of(name)] == 1
        if name not in WITHOUT_GRADIENTS:
            sum(each.square().sum() for each in results).backward()
        return results, arguments, [each.grad for each in arguments if isinstance(each, torch.Tensor)]

    function = getattr(fused, name)
    torch.testing.assert_close(
        outcome(torch.compile(function, fullgraph=True, backend="aot_eager")), outcome(function)
    )


BAD_CALLS = {
    "weight must have the shape": lambda: fused.rms_norm(rows(), make(100)),
    "x must hold floats, not int64": lambda: fused.rms_norm(labels()),
    "residual must have the shape": lambda: fused.add_rms_norm(rows(), make(200)),
    "float64 does not mix": lambda: fused.add_layer_norm(rows(), rows().double()),
    "must be even": lambda: fused.silu_and_mul(make(3)),
    "approximate must be": lambda: fused.gelu_and_mul(rows(), approximate="fast"),
    "does not fit": lambda: fused.rotary_embedding(rows(), rows(), make(6, 200), make(6, 200)),
    "target must be int32 or int64": lambda: fused.cross_entropy(make(3, 50), make(3)),
    "reduction must be": lambda: fused.cross_entropy(make(3, 50), labels(), reduction="max"),
    "weight must be .classes, features": lambda: fused.linear_cross_entropy(
        make(3, 24), make(24, 9), labels()
    ),
    "softcap must be positive": lambda: fused.linear_log_probs(
        make(3, 24), make(9, 24), labels(), softcap=-1
    ),
    "label_smoothing must be": lambda: fused.linear_cross_entropy(
        make(3, 24), make(9, 24), labels(), label_smoothing=2
    ),
    "2 . pairs": lambda: fused.linear_dpo_loss(make(3, 24), make(9, 24), labels(), make(3)),
    "advantages must have": lambda: fused.linear_grpo_loss(
        make(1, 3, 24), make(9, 24), labels()[None], make(3)
    ),
    "the same classes": lambda: fused.linear_distillation_loss(
        make(3, 4), make(9, 4), make(3, 4), make(8, 4)
    ),
    "gate_up must have the shape": lambda: fused.mixture_of_experts(*mixture(3)[:3], *mixture(3)[4:] * 2),
    "activation must be": lambda: fused.mixture_of_experts(*mixture(3), activation="relu"),
    "penalty must be positive": lambda: fused.repetition_penalty(make(9), labels(), 0),
    "k must be from 1": lambda: fused.topk_softmax(make(3, 4), 5),
    "ends must have the shape": lambda: fused.grouped_matmul(make(4, 2), make(2, 2, 2), labels()),
    "g must have the shape": lambda: fused.gated_delta_rule(*[cache()] * 5),
    "top_p must be from 0 to 1": lambda: fused.sample_tokens(make(4000, 30), top_p=2),
    "temperature must be": lambda: fused.sample_tokens(make(4000, 30), temperature=-1),
    "steps count from 1": lambda: fused.adamw_step(make(9), make(9), make(9), make(9), 0),
    "overlapping output": lambda: fused.adamw_step(make(9), make(9), *[make(9)] * 2, 1),
    "key must have the shape": lambda: fused.write_paged_cache(rows(), rows(), cache(), cache(), labels()),
}
BAD_DATA = {
    "neither a class": lambda: fused.cross_entropy(make(3, 50), labels(50)),
    "nor ignore_index": lambda: fused.linear_cross_entropy(make(3, 24), make(301, 24), labels(-1)),
    "beyond the vocabulary": lambda: fused.repetition_penalty(make(3, 100), make.index(100, 3, 5) + 99, 1.3),
    "must not decrease": lambda: fused.grouped_matmul(
        make(400, 20), make(2, 30, 20).mT, tensor([9, 3]).int()
    ),
    "holds NaN": lambda: fused.sample_tokens(make(4000, 30).log()),
    "number is negative": lambda: fused.mixture_of_experts(make(1, 70), tensor([[0, -1]]), *mixture(1)[2:]),
    "or too large": lambda: fused.mixture_of_experts(make(30, 70), mixture(30)[1] + 7, *mixture(30)[2:]),
}


@pytest.mark.parametrize("message", BAD_CALLS | (BAD_DATA if DEVICE.type == "cpu" else {}))
def test_bad_input(message):
    with pytest.raises(ValueError, match=f"gems.fused.*{message}"):
        (BAD_CALLS | BAD_DATA)[message]()


@pytest.mark.parametrize("name", ["silu_and_mul", "cross_entropy", "linear_cross_entropy"])
def test_a_second_derivative_is_refused(name):
    arguments = arguments_of(name)
    with gems.record() as calls:
        loss = getattr(fused, name)(*arguments).square().sum()
    assert calls.handled[f"gems.{name}"] == 1
    with pytest.raises(NotImplementedError, match=r"no second derivative|backward cannot be differentiated"):
        torch.autograd.grad(loss, arguments[0], create_graph=True)[0].sum().backward()


@pytest.mark.parametrize("name", [*WITH_GRADIENTS, "attention"])
def test_gradients_by_sample_under_torch_func(name):
    first, *others = ARGUMENTS[name]() if name in ARGUMENTS else [make(1, 2, 9, 16) / 9 for _ in "qkv"]
    samples = torch.stack([first, first / 2], 1)

    def loss(x):
        return tree_leaves(getattr(fused, name)(x, *others))[0].square().sum()

    def by_autograd(x):
        return torch.autograd.grad(loss(x.requires_grad_()), x)[0]

    with gems.record() as calls:
        found = torch.func.vmap(torch.func.grad(loss), 1, 1)(samples)
        of_the_sum = torch.func.grad(lambda x: torch.func.vmap(loss, 1)(x).sum())(samples)
    assert calls.handled[kernel_of(name)] >= 4
    expected = torch.stack([by_autograd(each.clone()) for each in samples.unbind(1)], 1)
    assert_near(found, expected, torch.float32)
    assert_near(of_the_sum, expected, torch.float32)


@pytest.mark.parametrize("name", ["silu_and_mul", "linear_cross_entropy", "mixture_of_experts"])
def test_a_second_derivative_is_refused_under_torch_func(name):
    first, *others = ARGUMENTS[name]()
    gradient = torch.func.grad(lambda x: getattr(fused, name)(x, *others).sum())
    with pytest.raises(NotImplementedError, match=r"no second derivative|cannot be differentiated"):
        torch.func.grad(lambda x: gradient(x).square().sum())(first)


@pytest.mark.parametrize("name", WITH_GRADIENTS)
def test_forward_mode_is_refused(name):
    first, *others = ARGUMENTS[name]()
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(lambda x: getattr(fused, name)(x, *others), (first,), (first,))


@pytest.mark.parametrize("name", WITH_GRADIENTS)
def test_a_dual_gradient_is_refused_or_keeps_its_tangent(name):
    arguments = arguments_of(name)
    for source in (each for each in arguments if getattr(each, "requires_grad", False)):
        alone = [
            each.detach() if torch.is_tensor(each) and each is not source else each for each in arguments
        ]
        with gems.record() as calls:
            results = tree_leaves(getattr(fused, name)(*alone))
            outputs = [each for each in results if each is not None and each.requires_grad]
        assert calls.handled[kernel_of(name)] == 1
        if not outputs:  # A teacher gets no gradient.
            continue
        with forward_ad.dual_level():
            grads = [forward_ad.make_dual(grad, 2 * grad) for grad in map(torch.rand_like, outputs)]
            try:
                primal, tangent = forward_ad.unpack_dual(*torch.autograd.grad(outputs, source, grads))
            except NotImplementedError as error:
                assert "forward-mode" in str(error)
            else:
                torch.testing.assert_close(tangent, 2 * primal)


@pytest.mark.parametrize(
    "name, shapes, options",
    [
        ("rms_norm", [(3, 5), (5,)], {"offset": 1.0}),
        ("add_rms_norm", [(3, 5), (3, 5), (5,)], {}),
        ("add_layer_norm", [(3, 5), (3, 5), (5,), (5,)], {}),
    ],
)
def test_norms_have_a_second_derivative(name, shapes, options):
    inputs = [make(*shape, dtype=torch.float64).requires_grad_() for shape in shapes]

    def norm(*tensors):
        return getattr(fused, name)(*tensors, eps=0.1, **options)

    def gradients(create_graph):
        loss = torch.cat(tree_leaves(norm(*inputs))).sin().sum()
        return torch.autograd.grad(loss, inputs, create_graph=create_graph)

    with gems.record() as calls:
        torch.testing.assert_close(gradients(True), gradients(False))
        assert torch.autograd.gradgradcheck(norm, inputs)
    assert calls.handled[f"gems.{name}"] and calls.handled["gems.norm_backward"]


def test_negative_views_and_meta_tensors_go_through_the_dispatcher():
    negative = torch.complex(rows(), rows()).conj().imag
    with gems.record() as calls:
        assert torch.equal(fused.rms_norm(negative), fused.rms_norm(negative.resolve_neg()))
        assert fused.silu_and_mul(torch.empty(3, 8, device="meta")).shape == (3, 4)
    assert calls.handled == {"gems.rms_norm": 2}
