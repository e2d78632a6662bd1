"""`gems info`: what gems found on this machine."""

import argparse
import json
import platform

import torch
import triton

import gems

from ..backends import tuned
from ..backends.selection import selected_backend
from ..dispatch.native.availability import why_not_native
from ..userfiles import UserError

FORMAT, VERSION = "gems-info", 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print a JSON object")


def run(arguments: argparse.Namespace) -> int:
    try:
        found = describe()
    except (ValueError, RuntimeError) as error:  # a setting in the environment that cannot be met
        raise UserError(str(error)) from None
    if arguments.json:
        print(json.dumps({"format": FORMAT, "version": VERSION, **found}, indent=1))
    else:
        if found["vendor"] == "ARM" and platform.machine() != "aarch64":
            found["vendor"] += f" (gems' name for the CPU vendor, on {platform.machine()} too)"
        print("\n".join(f"{name:<14}{value}" for name, value in found.items()))
    return 0


def describe() -> dict[str, str]:
    backend = selected_backend()
    found = {
        "vendor": backend.name.upper(),
        "device": f"{backend.device_type} ({tuned.device_name(backend)})",
        "compiler": "Triton's own back end",
    }
    if backend.is_cpu:
        found |= _cpu_compiler()
    return found | {
        "entry": f"Python, because {reason}" if (reason := why_not_native(backend)) else "native",
        "threads": str(torch.get_num_threads()),
        "tuning table": str(tuned.path()),
        "gems": gems.__version__,
        "torch": str(torch.__version__),
        "triton": triton.__version__,
        "python": platform.python_version(),
    }


def _cpu_compiler() -> dict[str, str]:
    from ..compiler import sleef
    from ..interop.triton_backend.install import cpu_compiler
    from ..runtime import cache, llvm

    if cpu_compiler() != "gems":
        return {"compiler": cpu_compiler()}
    target = llvm.host_target()
    return {
        "compiler": f"gems' CPU back end, on LLVM {llvm.LLVM_VERSION} from llvmlite {llvm.VERSION}",
        "vector width": f"{8 * target.vector_bytes} bits ({target.instruction_set})",
        "SLEEF": {"torch": "torch's", "system": "the system's", "libm": "none; libm"}[sleef.source().name],
        "kernel cache": str(cache.directory()),
    }
