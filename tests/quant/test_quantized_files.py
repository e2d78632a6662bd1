import json

import pytest
import torch
import transformers as hf
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn

import gems

from ..patching.small_models import VOCABULARY, build
from ..support import DEVICE, make


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def small(hidden=40):
    return nn.Sequential(nn.Linear(70, hidden), nn.LayerNorm(hidden), nn.Linear(hidden, 3))


@pytest.fixture
def saved(path):
    model = small()
    gems.quantize(model, "int4")
    gems.save_quantized(model, path)
    return path


@pytest.mark.parametrize("on_meta", [False, True])
@pytest.mark.parametrize("family", ["Llama", "GPT2"])
@torch.no_grad()
def test_a_loaded_model_gives_the_same_bits(family, on_meta, path):
    model = build(family, tie_word_embeddings=True).eval()
    for parameter in model.parameters():
        parameter.normal_(std=0.1)
    report = gems.quantize(model, "int4")
    gems.save_quantized(model, path)
    assert path.stat().st_size < report.bytes_after + 10_000

    with torch.device("meta" if on_meta else DEVICE):
        loaded = hf.AutoModelForCausalLM.from_config(model.config).eval()
    again = gems.load_quantized(loaded, path)
    path.write_bytes(b"")  # The model must not depend on the file any more.
    assert (dict(again), again.bytes_after) == (dict(report), report.bytes_after)
    assert loaded.lm_head.packed_weight is loaded.get_input_embeddings().packed_weight
    tokens = make.index(VOCABULARY, 1, 16)
    assert torch.equal(loaded.to(DEVICE)(tokens).logits, model(tokens).logits)


@torch.no_grad()
def test_a_layer_that_is_used_twice(path):
    model, loaded = (nn.Sequential(*[nn.Linear(40, 40, device=DEVICE)] * 2) for _ in range(2))
    gems.quantize(model, "int8")
    gems.save_quantized(model, path)
    gems.load_quantized(loaded, path)
    x = make(1, 40)
    assert torch.equal(loaded(x), model(x))


def test_a_file_of_version_1(path):
    """Written out word by word, so that the format cannot drift."""
    int4, int8 = torch.zeros(1, 1, 5, 32, dtype=torch.int32), torch.zeros(1, 1, 17, 32, dtype=torch.int32)
    int4[0, 0, [0, 1, 4], 1] = torch.tensor([0x76543210, 0xF, 0x3F80_4000], dtype=torch.int32)  # 2 * code + 1
    int8[0, 0, [0, 16], 0] = torch.tensor([0x01FF, 0x4040_3F00], dtype=torch.int32)  # code / 2 + 3
    layers = {"0": {"format": "int4", "shape": [2, 9]}, "1": {"format": "int8", "shape": [1, 2]}}
    metadata = {"format": "gems-quantized", "version": "1", "layers": json.dumps(layers), "aliases": "{}"}
    save_file({"0.packed_weight": int4, "1.packed_weight": int8}, path, metadata)

    model = nn.Sequential(nn.Linear(9, 2, bias=False), nn.Linear(2, 1, bias=False)).to(DEVICE)
    gems.load_quantized(model, path)
    assert model[0].weight.tolist() == [[0] * 9, [1, 3, 5, 7, 9, 11, 13, 15, 31]]
    assert model[1].weight.tolist() == [[130.5, 3.5]]


def refused(model, path, message):
    before = {name: each.clone() for name, each in model.state_dict().items()}
    with pytest.raises(ValueError, match=message):
        gems.load_quantized(model, path)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_a_model_that_does_not_fit_stays_as_it_is(saved):
    refused(small(hidden=41), saved, r"cannot quantise 0: its weight has the shape \(41, 70\)")
    refused(small()[:2], saved, "cannot quantise 2: the model has no such module")
    refused(small().append(nn.LayerNorm(3)), saved, r"lacks the model's 3\.weight")
    model = small()
    model[1] = nn.LayerNorm(7)
    refused(model, saved, r"1\.weight has the shape \(40,\)")
    model[1] = nn.Identity()
    refused(model, saved, r"has 1\.bias, which the model lacks")
    model[2] = nn.Identity()
    refused(model, saved, "cannot quantise 2: it is of the class Identity")
    gems.load_quantized(model := small(), saved)
    refused(model, saved, "quantised already")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": "2"}, "newer gems"),
        ({"version": "one"}, "must be a whole number"),
        ({"format": "pt"}, "not written by gems"),
        ({"layers": "[1"}, "damaged"),
        ({"layers": '{"0": {"format": "int3", "shape": [40, 70]}}'}, "damaged"),
        ({"layers": '{"0": {"format": "int8", "shape": [40, 70]}}'}, "packed weight is missing or damaged"),
        ({"aliases": '{"a": "b"}'}, "damaged"),
    ],
)
def test_bad_metadata(saved, change, message):
    with safe_open(saved, "pt") as file:
        metadata = file.metadata()
    save_file(load_file(saved), changed := saved.with_name("changed"), metadata | change)
    refused(small(), changed, message)


def test_files_that_cannot_be_read_or_written(saved):
    gems.load_quantized(model := small(), saved)
    with pytest.raises(ValueError, match="cannot be written"):
        gems.save_quantized(model, saved / "inside")
    with pytest.raises(ValueError, match="no quantised layer"):
        gems.save_quantized(small(), saved)
    saved.write_bytes(saved.read_bytes()[:-5])
    for path in (saved, saved.parent, saved.with_name("missing")):
        refused(small(), path, "cannot be read")
