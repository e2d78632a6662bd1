"""`gems info`: what gems found on this machine."""

import argparse
import json
import platform

import llvmlite
import torch
import triton
from llvmlite import binding

import gems

from ..backends import tuned
from ..backends.selection import selected_backend
from ..compiler import cache, llvm, sleef
from ..userfiles import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print a JSON object")


def run(arguments: argparse.Namespace) -> int:
    try:
        found = describe()
    except (ValueError, RuntimeError) as error:  # a setting in the environment that cannot be met
        raise UserError(str(error)) from None
    if arguments.json:
        print(json.dumps(found, indent=1))
    else:
        print("\n".join(f"{name:<14}{value}" for name, value in found.items()))
    return 0


def describe() -> dict[str, str]:
    backend, target = selected_backend(), llvm.host_target()
    own_compiler = f"gems' CPU back end on LLVM {'.'.join(map(str, binding.llvm_version_info))}"
    return {
        "vendor": backend.name.upper(),
        "device": f"{backend.device_type} ({tuned.device_name(backend)})",
        "compiler": own_compiler if backend.is_cpu else "Triton's own back end",
        "vector width": f"{8 * target.vector_bytes} bits ({target.instruction_set})",
        "SLEEF": {"torch": "torch's", "system": "the system's", "libm": "none; libm"}[sleef.source().name],
        "threads": str(torch.get_num_threads()),
        "kernel cache": str(cache.directory()),
        "tuning table": str(tuned.path()),
        "gems": gems.__version__,
        "torch": str(torch.__version__),
        "triton": triton.__version__,
        "llvmlite": llvmlite.__version__,
        "python": platform.python_version(),
    }
