import math

import pytest
import torch

import gems
from gems.fused import paged_latent_attention, write_paged_cache

from ..attention_reference import assert_near, reference
from ..support import DEVICE, tensor

SCALE = 0.11


def problem(lengths, tokens=1, heads=5, sizes=(48, 12), block_size=16, dtype=torch.float32):
    """The arguments, with NaN in every unused slot of one cache, and each sequence's keys."""
    blocks_each = max(lengths) // block_size + 2
    cache = torch.full((len(lengths) * blocks_each, block_size, sum(sizes)), math.nan, device=DEVICE).to(
        dtype
    )
    tables = torch.randperm(len(cache), device=DEVICE).view(-1, blocks_each)
    keys = [torch.randn(length, sum(sizes), device=DEVICE).to(dtype) for length in lengths]
    for table, own in zip(tables, keys, strict=True):
        slots = torch.arange(len(own), device=DEVICE)
        cache[table[slots // block_size], slots % block_size] = own
        table[math.ceil(len(own) / block_size) :] = -1
    q = torch.randn(len(lengths), tokens, heads, sum(sizes), device=DEVICE).to(dtype).squeeze(1)
    return [*q.split(sizes, -1), *cache.split(sizes, -1), tables, tensor(lengths, torch.int32)], keys


def check(arguments, keys):
    with gems.record() as calls:
        out = paged_latent_attention(*arguments, scale=SCALE)
    assert calls.handled == {"gems.paged_latent_attention": 1} and out.shape == arguments[0].shape
    for q, k, actual in zip(torch.cat(arguments[:2], -1), keys, out, strict=True):
        by_head, v = q.view(-1, *q.shape[-2:]).transpose(0, 1), k[:, : out.shape[-1]]
        exact = reference(by_head, k[None], v[None], scale=SCALE, causal=True, align_end=True)
        assert_near(actual, exact.transpose(0, 1).view(actual.shape))


def test_deepseeks_sizes_with_split_keys():
    check(*problem([1, 0, 1300], heads=16, sizes=(512, 64), block_size=64, dtype=torch.bfloat16))


def test_several_tokens_attend_causally():
    check(*problem([3, 100, 77], tokens=3, block_size=5))


@pytest.mark.full
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16])
@pytest.mark.parametrize("tokens, heads, sizes", [(1, 1, (1, 1)), (2, 128, (512, 64)), (40, 3, (300, 128))])
def test_shapes_and_dtypes(tokens, heads, sizes, dtype):
    check(*problem([40, 1100], tokens, heads, sizes, dtype=dtype))


def test_two_caches_can_be_written_as_keys_and_values():
    (q_latent, q_rotary, *caches, tables, lengths), keys = problem([3, 100], tokens=3, block_size=5)
    caches = [torch.zeros_like(each, memory_format=torch.contiguous_format) for each in caches]
    for table, own in zip(tables, keys, strict=True):
        tokens = torch.arange(len(own), device=DEVICE)
        parts = (each.unsqueeze(-2) for each in (*own.split([48, 12], -1), *caches))
        write_paged_cache(*parts, table[tokens // 5] * 5 + tokens % 5)
    check([q_latent, q_rotary, *caches, tables, lengths], keys)


def test_bad_arguments_are_explained():
    arguments, _ = problem([3, 100, 77], tokens=3, block_size=5)
    q_latent, q_rotary, latent, rotary, tables, lengths = arguments
    bad = [
        ("q_latent must be", 0, q_latent[0, 0]),
        ("q_latent must have the shape", 0, q_latent[..., 1:]),
        ("q_rotary must have the shape", 1, q_rotary[:, 1:]),
        ("the caches must be", 2, latent[None]),
        ("from 1 to 512", 2, latent.repeat(1, 1, 11)),
        ("one dtype", 3, rotary.double()),
        ("rotary_cache must have the shape", 3, rotary[1:]),
        ("a row for each sequence", 4, tables[1:]),
        ("int32 or int64", 5, lengths.float()),
    ]
    if DEVICE.type == "cpu":  # A GPU's assertion ends the process.
        bad += [("out of range", 4, tables + 10**6), ("out of range", 5, lengths * 2)]
    for message, position, value in bad:
        with pytest.raises(ValueError, match=f"gems.fused.paged_latent_attention: .*{message}"):
            paged_latent_attention(*arguments[:position], value, *arguments[position + 1 :], scale=SCALE)
