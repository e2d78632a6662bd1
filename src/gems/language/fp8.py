"""fp8 values as bytes, for any device: Triton converts to and from its own fp8 types only on recent GPUs."""

import triton
import triton.language as tl

LARGEST_E4M3 = tl.constexpr(448.0)


@triton.jit
def decode(byte, FORMAT: tl.constexpr):
    """Through fp16, which every device can convert. Bytes of another format come back as they are."""
    if FORMAT == "e5m2":  # An fp16's upper byte.
        value = (byte.to(tl.int16) << 8).to(tl.float16, bitcast=True).to(tl.float32)
    elif FORMAT == "e4m3":
        # The exponent has one bit less, so its bias is smaller by 8. Seven ones are NaN.
        bits = (byte.to(tl.int16) << 7) & ~0x4000
        bits |= (bits + 0x80) & 0x4000
        value = bits.to(tl.float16, bitcast=True).to(tl.float32) * 256
    else:
        value = byte
    return value


@triton.jit
def encode_e4m3(x):
    """Rounds an fp32 to the nearest, ties to even. What is too large becomes the largest finite value."""
    size = tl.minimum(tl.abs(x), LARGEST_E4M3)
    # A normal value keeps 3 of its 23 fraction bits, and its exponent's bias falls from 127 to 7.
    bits = size.to(tl.int32, bitcast=True)
    normal = (bits + (0x7FFFF - (120 << 23)) + (bits >> 20 & 1)) >> 20
    # A subnormal one is a multiple of 2^-9. Adding 2^14 rounds it, and leaves the count in the low bits.
    subnormal = (size + 16384.0).to(tl.int32, bitcast=True) & 15
    code = tl.where(x != x, 0x7F, tl.where(size < 0.015625, subnormal, normal))
    return (code | (x.to(tl.int32, bitcast=True) >> 24 & 0x80)).to(tl.int8)
