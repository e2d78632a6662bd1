"""Reads the packed format as docs/quantisation.md describes it, without gems."""

import copy

import torch
from torch import nn

import gems

BITS = {"int8": 8, "int4": 4}


def unpacked(packed, format, outputs, inputs):
    """The weight in fp64, and each element's scale."""
    bits, packed = BITS[format], packed.cpu()
    codes = torch.stack([packed[:, :, :-1] >> shift & 2**bits - 1 for shift in range(0, 32, bits)], 3)
    scale, offset = packed[:, :, -1:, :, None].contiguous().view(torch.bfloat16).double().unbind(-1)
    weight = codes.flatten(2, 3) * scale + offset
    return [
        each.permute(0, 3, 1, 2).flatten(2).flatten(0, 1)[:outputs, :inputs]
        for each in (weight, scale.expand_as(weight))
    ]


def quantized_with_twin(model, format, **options):
    """Quantises the model. Returns the report, and a copy in plain torch that has the rounded weights."""
    twin = copy.deepcopy(model)
    report = gems.quantize(model, format, **options)
    for name, its_format in report.items():
        layer = twin.get_submodule(name)
        matrix = (layer.weight if isinstance(layer, nn.Linear | nn.Embedding) else layer.weight.T).detach()
        matrix.copy_(unpacked(model.get_submodule(name).packed_weight, its_format, *matrix.shape)[0])
    return report, twin
