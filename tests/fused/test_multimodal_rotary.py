import pytest
import torch

import gems
from gems.fused import multimodal_rotary_embedding

from ..support import DEVICE, make
from .references import assert_near, rotary_embedding, values_and_gradients


def reference(q, k, cos, sin, sections, unsqueeze_dim=None, interleaved_sections=False):
    if interleaved_sections:
        axes = [index % 3 if index // 3 < sections[index % 3] else 0 for index in range(cos.shape[-1] // 2)]
    else:
        axes = [axis for axis, count in enumerate(sections) for _ in range(count)]
    cos, sin = (
        torch.stack([table[axis, ..., feature] for feature, axis in enumerate(axes * 2)], -1)
        for table in (cos, sin)
    )
    return rotary_embedding(q, k, cos, sin, unsqueeze_dim)


def inputs(size, rotated, dtype=torch.float32):
    q, k = (make(2, 19, heads, size, dtype=dtype).transpose(1, 2) for heads in (4, 2))
    return q, k, make(3, 2, 19, rotated, dtype=dtype).cos(), make(3, 2, 19, rotated, dtype=dtype).sin()


@pytest.mark.parametrize(
    "dtype",
    [
        torch.float32,
        *(pytest.param(each, marks=pytest.mark.full) for each in (torch.bfloat16, torch.float16)),
    ],
)
@pytest.mark.parametrize(
    "size, rotated, sections, interleaved",
    [
        (128, 128, [16, 24, 24], False),
        (128, 128, (24, 20, 20), True),
        pytest.param(256, 64, [11, 11, 10], True, marks=pytest.mark.full),
        pytest.param(14, 10, [0, 5, 0], False, marks=pytest.mark.full),
    ],
)
def test_values_and_gradients(size, rotated, sections, interleaved, dtype):
    arguments = inputs(size, rotated, dtype)
    options = {"sections": sections, "unsqueeze_dim": 1, "interleaved_sections": interleaved}
    with gems.record() as calls:
        results, gradients = values_and_gradients(multimodal_rotary_embedding, arguments, options)
    assert calls.handled["gems.multimodal_rotary_embedding"] == 2
    exact, exact_gradients = values_and_gradients(reference, arguments, options, torch.float64)
    for actual, expected in zip(results + gradients, exact + exact_gradients, strict=True):
        assert_near(actual, expected, dtype)


@pytest.mark.full
@pytest.mark.parametrize(
    "family, name, interleaved", [("qwen2_vl", "Qwen2VL", False), ("qwen3_vl", "Qwen3VLText", True)]
)
def test_sections_mean_what_they_do_in_transformers(family, name, interleaved):
    model = pytest.importorskip(f"transformers.models.{family}.modeling_{family}")
    embedding = getattr(model, f"{name}RotaryEmbedding")
    if not hasattr(embedding, "recomposition_frequencies"):
        pytest.skip("this version of transformers merges the tables elsewhere")
    embedding, (q, k, *_) = embedding.__new__(embedding), inputs(128, 128)
    object.__setattr__(embedding, "mrope_section", [24, 20, 20])
    angles = torch.randn(3, 2, 19, 64, device=DEVICE)
    tables = angles.cos(), angles.sin()
    with gems.record() as calls:
        ours = multimodal_rotary_embedding(
            q, k, *(each.tile(2) for each in tables), [24, 20, 20], 1, interleaved_sections=interleaved
        )
    assert calls.handled == {"gems.multimodal_rotary_embedding": 1}
    stock = model.apply_rotary_pos_emb(q, k, *map(embedding.recomposition_frequencies, tables))
    torch.testing.assert_close(ours, stock)


def test_bad_arguments_are_explained():
    q, k, cos, sin = inputs(12, 12)
    for message, arguments in {
        "first dimension of cos": (cos[0], sin[0], [2, 2, 2]),
        "sin must have the shape": (cos, sin[:, :1], [2, 2, 2]),
        "must be even": (cos[..., 1:], sin[..., 1:], [2, 2, 1]),
        "three counts": (cos, sin, [3, 3]),
        "add up to half": (cos, sin, [4, 4, 4]),
        "does not fit": (cos, sin, [2, 2, 2], 2),
    }.items():
        with pytest.raises(ValueError, match=f"gems.fused.multimodal_rotary_embedding: .*{message}"):
            multimodal_rotary_embedding(q, k, *arguments)
