import math

import pytest
import torch
from torch.nn.functional import pad, scaled_dot_product_attention

from gems import debug

Q, K, V = debug.random(11, 8, seed=1), debug.random(13, 8, seed=2), debug.random(13, 5, seed=3)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("softmax", ["fused", "plain"])
@pytest.mark.parametrize("block_r, block_c", [(4, 4), (3, 8), (8, 2), (16, 16)])
def test_output_is_torchs(block_r, block_c, softmax, causal):
    trace = debug.simulate_attention(
        Q, K, V, block_r=block_r, block_c=block_c, softmax=softmax, causal=causal
    )
    torch.testing.assert_close(trace.output, scaled_dot_product_attention(Q, K, V, is_causal=causal))


@pytest.mark.parametrize("softmax, unit", [("fused", math.log2(math.e)), ("plain", 1)])
def test_intermediate_values_have_their_closed_forms(softmax, unit):
    trace = debug.simulate_attention(Q, K, V, block_r=4, block_c=4, softmax=softmax, scale=0.5)
    scores = 0.5 * Q[4:8] @ K[:8].T
    weights = (scores - scores.amax(1, keepdim=True)).exp()
    expected = {
        "K": K[4:8],
        "S": 2 * scores[:, 4:],
        "M": unit * scores.amax(1),
        "P": weights[:, 4:],
        "L": weights.sum(1),
        "V": V[4:8],
        "O rescaled": weights[:, :4] @ V[:4],
        "O": weights @ V[:8],
    }
    torch.testing.assert_close({name: trace[1, 1, name] for name in expected}, expected)
    assert "O rescaled of query block 1, key block 1: shape (4, 5)" in str(trace)


def test_first_difference_names_block_and_quantity():
    trace = debug.simulate_attention(Q, K, V, block_r=4, block_c=4)
    padded = {step: pad(value, (0, 3), value=7) for step, value in reversed(trace.values.items())}
    assert trace.first_difference(padded) is None

    wrong_key = K.clone()
    wrong_key[9] += 1
    observed = debug.simulate_attention(Q, wrong_key, V, block_r=4, block_c=4).values
    difference = trace.first_difference({s: v for s, v in reversed(observed.items()) if s.quantity != "K"})
    assert str(difference).startswith("first difference: S of query block 0, key block 2\n4 of 16")
    with pytest.raises(ValueError, match="no step"):
        trace.first_difference({(0, 0, "m"): Q})


@pytest.mark.parametrize("change", [{"q": Q[None]}, {"v": V[1:]}, {"block_r": 0}, {"softmax": "exp2"}])
def test_bad_arguments(change):
    with pytest.raises(ValueError, match="must"):
        debug.simulate_attention(**{"q": Q, "k": K, "v": V, "block_r": 4, "block_c": 4, **change})
