"""The CPUs that code can be made for."""

import platform
from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: tuple[str, ...]

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def is_foreign(self) -> bool:
        return self.is_arm != (platform.machine() in ("aarch64", "arm64"))

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features

    @property
    def is_amd(self) -> bool:
        """No other maker has SSE4a. The CPU's name would not tell a model that is newer than LLVM."""
        return self.has("sse4a")

    def can_run(self, other: "Target") -> bool:
        return other.is_arm == self.is_arm and set(other.features) <= {*self.features, "+sse2", "+neon"}

    @property
    def instruction_set(self) -> str:
        if self.is_arm:
            return "neon"
        if self.has("avx512bw") and self.has("avx512vl"):
            return "avx512"
        return "avx2" if self.has("avx2") and self.has("fma") else "sse2"

    @property
    def vector_bytes(self) -> int:
        return {"avx512": 64, "avx2": 32}.get(self.instruction_set, 16)

    @property
    def lanes(self) -> int:
        """How many 32-bit elements a vector register holds."""
        return self.vector_bytes // 4

    @property
    def vector_registers(self) -> int:
        return 32 if self.instruction_set in ("avx512", "neon") else 16

    @property
    def converts_f16(self) -> bool:
        return self.is_arm or self.has("f16c")

    @property
    def converts_bf16(self) -> bool:
        return self.instruction_set == "avx512" and self.has("avx512bf16") and self.has("avx512dq")

    def masks_accesses(self, element_size: int) -> bool:
        """Whether one instruction loads or stores some lanes of a contiguous vector."""
        return self.instruction_set == "avx512" or (self.instruction_set == "avx2" and element_size >= 4)


# By LLVM's names, each one's bit among `libraries.hardware_capabilities`. Linux's asm/hwcap.h has them.
_ARM_CAPABILITY_BITS = {
    "neon": 1, "lse": 8, "fullfp16": 10, "rcpc": 15, "sha3": 17, "dotprod": 20,
    "i8mm": 64 + 13, "bf16": 64 + 14, "cssc": 64 + 34, "mops": 64 + 43,
}  # fmt: skip


def arm_features(capabilities: int) -> tuple[str, ...]:
    """LLVM assumes all that a CPU of its name has, so what a kernel or hypervisor withholds must be denied.

    gems' vectors are NEON's. SVE and SME are always denied, or LLVM would mix their instructions in.
    """
    signed = (("+" if capabilities >> bit & 1 else "-") + name for name, bit in _ARM_CAPABILITY_BITS.items())
    return (*signed, "-sve", "-sme")


_X86, _ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
_AVX2 = ("+avx2", "+fma", "+f16c")
_AVX512 = (*_AVX2, "+avx512f", "+avx512bw", "+avx512vl")
NAMED_TARGETS = {
    "sse2": Target(_X86, "x86-64", ("+sse2",)),
    "avx2": Target(_X86, "x86-64-v3", _AVX2),
    "avx512": Target(_X86, "x86-64-v4", _AVX512),
    "neon": Target(_ARM, "generic", ("+neon",)),
    # These only add instructions for `dot`.
    "avxvnni": Target(_X86, "x86-64-v3", (*_AVX2, "+avxvnni")),
    "avx512vnni": Target(_X86, "x86-64-v4", (*_AVX512, "+avx512vnni")),
    "zen4": Target(_X86, "x86-64-v4", (*_AVX512, "+avx512vnni", "+avx512bf16", "+sse4a")),
    "amx": Target(_X86, "x86-64-v4", (*_AVX512, "+avx512vnni", "+amx-tile", "+amx-bf16", "+amx-int8")),
    "dotprod": Target(_ARM, "generic", ("+neon", "+dotprod")),
    "i8mm": Target(_ARM, "generic", ("+neon", "+dotprod", "+i8mm", "+bf16")),
}
