import json
import os
import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "plugin"
PROGRAM = """
import json, torch, gems
from gems.backends import selection, tiles
from gems.dispatch.catalogue import operators_of

x = torch.linspace(-3, 3, 1000)
exact = x.double()
with gems.use_gems(force=True), gems.record() as calls:
    result, wide = (x + x).cos(), exact + exact
backend, facts = selection.selected_backend(), {"layout": "flat", "itemsize": 4, "elements": 1000}
print(json.dumps({
    "vendor": gems.vendor(),
    "error": (result - wide.cos()).abs().max().item(),
    "handled": sorted(calls.handled),
    "fallbacks": list(calls.fallbacks),
    "cos": operators_of(backend)["cos.default"].module,
    "cos on arm": operators_of(selection.CPU)["cos.default"].module.split(".")[0],
    "block": tiles.look_up(backend, "elementwise", facts)["BLOCK"],
}))
"""


def test_an_installed_plugin_adds_a_vendor_and_overrides_an_op(tmp_path):
    options = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--target", tmp_path]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, EXAMPLE], check=True)
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, "ACME_PRESENT": "1", "GEMS_VENDOR": ""}
    seen = json.loads(subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment))
    assert seen.pop("error") < 1e-6
    assert seen == {
        "vendor": "acme",
        "handled": ["add.Tensor", "cos.default"],
        "fallbacks": [["add.Tensor", "dtype float64"]],
        "cos": "gems_acme.ops",
        "cos on arm": "gems",
        "block": 256,
    }
