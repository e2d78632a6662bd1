"""The vendors that gems knows by name. Light to import."""

from enum import IntEnum


class Vendor(IntEnum):
    NVIDIA = 0
    CAMBRICON = 1
    METAX = 2
    ILUVATAR = 3
    MTHREADS = 4
    KUNLUNXIN = 5
    HYGON = 6
    AMD = 7
    AIPU = 8
    ARM = 9  # The CPU, on x86 too.
    ASCEND = 10
    INTEL = 11  # Its GPUs.
    ENFLAME = 12
    SUNRISE = 13
    THEAD = 14
    TSINGMICRO = 15
