"""The packed format of a weight, which is the same on every device and in files.

A weight of shape (outputs, inputs) becomes int32 words of shape (panels, groups, words + 1, `PANEL`). A panel
is `PANEL` outputs, side by side so that each has a lane of a vector. A group is a run of inputs. Its words
hold unsigned codes, the first in the lowest bits. One more word holds two bf16, a scale below an offset, and
a weight is `code * scale + offset`. Panels and groups are filled up at the edges.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..meta.shapes import cdiv

PANEL = 32
LARGEST_WEIGHT = 1e30  # The sums that fit a group's scale must not overflow.
_CHUNK = 2**18  # Weights that are packed at a time, to stay in the cache and to need little memory.


class Format(NamedTuple):
    name: str
    bits: int
    group: int
    refinements: int

    @property
    def words(self) -> int:
        return self.group * self.bits // 32

    def packed_shape(self, outputs: int, inputs: int) -> tuple[int, int, int, int]:
        return cdiv(outputs, PANEL), cdiv(inputs, self.group), self.words + 1, PANEL


INT8 = Format("int8", bits=8, group=64, refinements=0)
INT4 = Format("int4", bits=4, group=32, refinements=4)
FORMATS = {each.name: each for each in (INT8, INT4)}


@torch.no_grad()
def pack(weight: Tensor, format: Format) -> Tensor:
    packed = weight.new_empty(format.packed_shape(*weight.shape), dtype=torch.int32)
    panels = cdiv(_CHUNK, PANEL * weight.shape[1])
    for part, rows in zip(packed.split(panels), weight.split(panels * PANEL), strict=True):
        part.copy_(_pack_panels(rows.float(), format))
    return packed


def _pack_panels(rows: Tensor, format: Format) -> Tensor:
    # Repeating the last input leaves the range of its group as it is.
    rows = F.pad(rows, (0, -rows.shape[1] % format.group), mode="replicate")
    rows = F.pad(rows, (0, 0, 0, -rows.shape[0] % PANEL))
    groups = rows.unflatten(1, (-1, format.group)).unflatten(0, (-1, PANEL)).permute(0, 2, 3, 1).contiguous()
    codes, scale, offset = _fit(groups, format)
    shifts = torch.arange(0, 32, format.bits, dtype=torch.int32, device=rows.device)[:, None]
    words = (codes.int().unflatten(2, (format.words, -1)) << shifts).sum(3, dtype=torch.int32)
    return torch.cat([words, offset.view(torch.int32) | (scale.view(torch.int32) >> 16 & 0xFFFF)], 2)


def _fit(groups: Tensor, format: Format) -> tuple[Tensor, Tensor, Tensor]:
    """Codes, scales and offsets for groups along dimension 2.

    The first grid spans a group's range. Each refinement fits a line through the weights over their codes,
    by least squares, and rounds the weights to that.
    """
    top = 2**format.bits - 1

    def codes_for(scale: Tensor, offset: Tensor) -> Tensor:
        return (groups - offset).div_(scale.where(scale != 0, 1)).round_().clamp_(0, top)

    offset = _as_bfloat16(groups.amin(2, keepdim=True))
    scale = _as_bfloat16((groups.amax(2, keepdim=True) - offset) / top)
    codes, mean = codes_for(scale, offset), groups.mean(2, keepdim=True)
    for _ in range(format.refinements):
        mean_code = codes.mean(2, keepdim=True)
        centred = codes - mean_code
        spread = centred.square().sum(2, keepdim=True)
        scale = _as_bfloat16(((centred * groups).sum(2, keepdim=True) / spread).where(spread > 0, scale))
        offset = _as_bfloat16(mean - scale * mean_code)
        codes = codes_for(scale, offset)
    return codes, scale, offset


def _as_bfloat16(values: Tensor) -> Tensor:
    return values.bfloat16().float()
