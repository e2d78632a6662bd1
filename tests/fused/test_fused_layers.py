"""The fused ops that have gradients, against fp64."""

import pytest
import torch

import gems
from gems import fused

from ..support import DEVICE, Maker, make, tensor
from . import references
from .references import check_op

FULL = pytest.mark.full
DTYPES = [
    torch.float32,
    torch.bfloat16,
    pytest.param(torch.float64, marks=FULL),
    pytest.param(torch.float16, marks=FULL),
]
each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)


@each_dtype
def test_norms(dtype):
    make = Maker(dtype)
    x, residual, weight, bias = make(3, 7, 200), make(3, 7, 200), make(200), make(200)
    assert check_op("rms_norm", x, weight)[0].dtype == dtype
    assert torch.equal(check_op("add_rms_norm", x, residual, weight, 0.5, offset=1)[1], x + residual)
    assert torch.equal(check_op("add_layer_norm", x, residual, weight, bias)[1], x + residual)


@pytest.mark.parametrize("shape", [(5,), (0, 8), pytest.param((2, 70001), marks=FULL)], ids=str)
def test_norms_without_parameters(shape):
    check_op("rms_norm", make(*shape))
    check_op("add_layer_norm", make(*shape), make(*shape))


def test_a_wider_residual_stream_of_other_strides():
    results = check_op("add_rms_norm", make(40, 9, dtype=torch.bfloat16).T, make(9, 40), make(80)[::2])
    assert [each.dtype for each in results] == [torch.float32] * 2


def test_only_the_sum_or_the_bias_needs_a_gradient():
    x, bias = make(3, 7, 200).requires_grad_(), make(200).requires_grad_()
    fused.add_rms_norm(x, make(3, 7, 200), make(200))[1].sum().backward()
    fused.add_layer_norm(x.detach(), make(3, 7, 200), make(200), bias)[0].sum().backward()
    assert (x.grad == 1).all() and (bias.grad == 21).all()


@each_dtype
def test_gating(dtype):
    make = Maker(dtype)
    check_op("silu_and_mul", make(5, 2100), make(5, 2100))
    check_op("gelu_and_mul", make(2, 3, 70))
    check_op("gelu_and_mul", make(5, 33), make(5, 33), approximate="tanh")


@each_dtype
def test_rotary_embedding_keeps_the_layout(dtype):
    make = Maker(dtype)
    q, k = make(2, 19, 4, 64).transpose(1, 2), make(2, 19, 2, 64).transpose(1, 2)
    results = check_op("rotary_embedding", q, k, make(1, 19, 64), make(1, 19, 64), 1)
    assert [each.stride() for each in results] == [q.stride(), k.stride()]


def test_rotary_embedding_of_some_interleaved_features():
    check_op(
        "rotary_embedding", make(5, 3, 20), make(5, 1, 20), make(5, 1, 12), make(5, 1, 12), interleaved=True
    )


def targets(classes, *shape):
    target = make.index(classes, *shape)
    target.view(-1)[1::3] = -100
    return target


@each_dtype
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_cross_entropy(dtype, reduction):
    (loss,) = check_op(
        "cross_entropy", make(2, 5, 9001, dtype=dtype), targets(9001, 2, 5), reduction=reduction
    )
    assert loss.dtype == torch.promote_types(dtype, torch.float32)


def test_cross_entropy_of_large_masked_and_ignored_logits():
    logits = make(4, 50) + 1e5
    logits[:, 30:] = -torch.inf
    check_op("cross_entropy", logits, tensor([3, 7, 0, 29]), ignore_index=7)
    check_op("cross_entropy", logits, tensor([-100] * 4))
    check_op("cross_entropy", logits[:0], tensor([], torch.int64), reduction="sum")


@each_dtype
@pytest.mark.parametrize(("reduction", "chunk_rows"), [("mean", 16), ("sum", 3), ("none", None)])
def test_linear_cross_entropy(dtype, reduction, chunk_rows):
    make = Maker(dtype)
    operands = (
        make(2, 19, 24, low=-1, high=1),
        make(301, 24, low=-0.3, high=0.3),
        targets(301, 2, 19),
        make(301) / 9,
    )
    check_op("linear_cross_entropy", *operands, reduction=reduction, chunk_rows=chunk_rows)


def test_linear_cross_entropy_does_three_products_a_chunk_with_the_users_mm():
    hidden, weight = make(32, 24).requires_grad_(), make(301, 24).requires_grad_()
    with gems.use_gems(only=["mm", "addmm"], force=True), gems.record() as calls:
        fused.linear_cross_entropy(hidden, weight, targets(301, 32), chunk_rows=16).backward()
    assert calls.handled == {"gems.linear_cross_entropy": 1, "mm.out": 5, "addmm_.default": 1}


def test_linear_cross_entropy_under_autocast_and_without_rows():
    hidden, weight, target = make(38, 24) / 9, make(301, 24) / 27, targets(301, 38)
    exact = references.values_and_gradients(references.linear_cross_entropy, (hidden, weight, target), {})
    with torch.autocast(DEVICE.type, torch.bfloat16):
        found = references.values_and_gradients(fused.linear_cross_entropy, (hidden, weight, target), {})
    assert found[0][0] != exact[0][0]
    for actual, expected in zip(found[0] + found[1], exact[0] + exact[1], strict=True):
        references.assert_near(actual, expected, torch.bfloat16)
    check_op("linear_cross_entropy", hidden[:0], weight, target[:0], reduction="sum")


@each_dtype
def test_repetition_penalty(dtype):
    tokens = tensor([[1, 1, 99, -1, 0], [-1] * 5, [5, 6, 7, 5, 8]])
    check_op("repetition_penalty", make(3, 100, dtype=dtype), tokens, 1.3)


@each_dtype
@pytest.mark.parametrize("renormalize", [False, True])
def test_topk_softmax(dtype, renormalize):
    distinct = make(2, 9, 60).argsort(-1).to(dtype) / 16
    check_op("topk_softmax", distinct, 4, renormalize=renormalize)


@each_dtype
def test_grouped_matmul_with_empty_long_and_missing_groups(dtype):
    make = Maker(dtype)
    check_op("grouped_matmul", make(400, 140), make(5, 270, 140).mT, tensor([0, 3, 3, 300, 390], torch.int32))


@FULL
def test_grouped_matmul_with_a_few_rows_for_many_experts():
    check_op("grouped_matmul", make(20, 30), make(40, 30, 10), make.index(21, 40).sort().values)
