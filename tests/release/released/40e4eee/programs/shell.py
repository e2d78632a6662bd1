"""Runs the `gems` command, and sets each environment variable of this release."""

import json
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

RELEASE = Path(__file__).parents[1]
NARROWEST = "neon" if platform.machine() == "aarch64" else "sse2"
SCRIPT = """
import sys, torch, triton, triton.language as tl, gems

assert sys.argv[1:] == ["--own", "7"]
with gems.record() as calls:
    torch.ones(8).cos().sin()
assert calls.handled == {"cos.default": 1}, calls.handled

gems.enable()
by_environment = set(gems.registered_ops())
gems.enable(force=True)
assert by_environment == set(gems.registered_ops())
gems.disable()

@triton.jit
def overrun(x_ptr):
    tl.store(x_ptr + tl.arange(0, 8), 1.0)

try:
    overrun[(1,)](torch.zeros(7))
except RuntimeError:
    print("caught the overrun")
"""


def gems(*words, status=0, **variables):
    command, environment = [sys.executable, "-m", "gems", *map(str, words)], os.environ | variables
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == status, (words, done.returncode, done.stderr)
    return done.stdout


with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    os.environ.update(GEMS_VENDOR="arm", GEMS_CACHE_DIR=f"{scratch}/cache", GEMS_CPU_COMPILER="gems")

    info = gems("info", "--json", GEMS_CPU_ISA=NARROWEST, GEMS_TUNING_TABLE=str(RELEASE / "tuning.json"))
    assert json.loads(info)["format"] == "gems-info"
    assert all(word in info for word in ("ARM", NARROWEST, f"{scratch}/cache", str(RELEASE / "tuning.json")))

    Path("script.py").write_text(SCRIPT)
    Path("ops.txt").write_text("cos\nsin\n")
    options = ["--report", "--force", "--only", "@ops.txt", "--unused", "sin"]
    assert "caught the overrun" in gems(
        "run", *options, "script.py", "--own", "7", GEMS_FORCE="1", GEMS_CHECK="1"
    )

    def cached():
        return [path for path in Path("cache").rglob("*") if path.is_file()]

    before = len(cached())
    gems("cache", "clear")
    assert len(cached()) < before

    rules = ["--rules", RELEASE / "lint-rules.toml"]
    report = json.loads(gems("lint", RELEASE / "linted.py", "--format", "json", "--strict", *rules, status=1))
    found = {finding["rule"] for finding in report["findings"]}
    assert "block-index" in found and "cuda-only-host" not in found
    assert "A print was left in" in gems("explain", "no-print", *rules)
    gems("lint", "no-such-file.py", status=2)
