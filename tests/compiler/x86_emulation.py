"""x86's instructions for `dot` in plain LLVM IR, after Intel's manual, so that any x86 CPU can test them."""

import re

from gems.compiler.codegen.builder import Builder
from gems.compiler.codegen.registers import Reg, type_of

_DECLARATION = re.compile(r"declare (?:void|<(\d+) x (\w+)>) @llvm\.x86\.([\w.]+)\((.*)\)")
_ROWS, _ROW_BYTES = 16, 64
_STATE_BYTES = (1 + 8 * _ROWS) * _ROW_BYTES  # The configuration, then the tiles.
_SMALLEST_NORMAL = 2.0**-126


def with_emulation(llvm_ir, host):
    """Each intrinsic that the host lacks becomes a function, whose first argument holds AMX's registers."""
    state = f"%state = alloca [{_STATE_BYTES} x i8]\nstore <64 x i8> zeroinitializer, ptr %state, align 1"
    llvm_ir = llvm_ir.replace("nounwind {\n", f"nounwind {{\n{state}\n", 1)
    for declaration in list(_DECLARATION.finditer(llvm_ir)):
        name, parameters = declaration[3], declaration[4]
        if _runs_on(host, name):
            continue
        llvm_ir = llvm_ir.replace(declaration[0], _definition(*declaration.groups()))
        call = f"@emulated.{name}(ptr %state{', ' * bool(parameters)}"
        llvm_ir = llvm_ir.replace(f"({parameters}) @llvm.x86.{name}(", call)
    return llvm_ir + "declare void @llvm.trap()\n"


def _runs_on(host, intrinsic):
    feature = (
        "avx512bf16" if "dpbf16ps." in intrinsic else "avx512vnni" if "vpdp" in intrinsic else "amx-tile"
    )
    return host.has(feature)


def _definition(lanes, element, name, parameters):
    code, arguments = Builder(), []
    for k, spelling in enumerate(filter(None, ["ptr", *parameters.split(", ")])):
        vector = re.fullmatch(r"<(\d+) x (\w+)>", spelling)
        arguments.append(
            Reg(code, vector[2] if vector else spelling, int(vector[1]) if vector else 0, f"%p{k}")
        )
    operation = next(part for part in name.split(".") if part in _OPERATIONS)
    result = _OPERATIONS[operation](*arguments)
    code.line(f"ret {result or 'void'}")
    code.globals.clear()
    returned = type_of(element, int(lanes)) if lanes else "void"
    return code.module(f"define internal {returned} @emulated.{name}({', '.join(map(str, arguments))})")


def _flushed(x):
    return ((x < _SMALLEST_NORMAL) & (x > -_SMALLEST_NORMAL)).select(0, x)


def _add_bf16_pairs(total, a, b):
    for shift in (0, 16):
        x, y = (_flushed(((each.reinterpret("i32") << shift) & -65536).bitcast("float")) for each in (a, b))
        total = _flushed(_flushed(total) + x * y)
    return total


def _add_byte_quads(total, a, b, left_shift="ashr"):
    """`lshr` takes the bytes on the left as unsigned."""
    for shift in range(0, 32, 8):
        x, y = (each.reinterpret("i32") << shift for each in (a, b))
        total = total + x.binary(left_shift, 24) * (y >> 24)
    return total


def _row(state, tile, row):
    """Like the hardware, this faults on a tile that is not configured. It knows only full ones."""
    tile = tile.resize("i64")
    is_configured = (
        state.load("i8").equals(1)
        & state.advanced(tile * 2 + 16).load("i16").equals(_ROW_BYTES)
        & state.advanced(tile + 48).load("i8").equals(_ROWS)
    )
    with state.code.only_if(~is_configured):
        state.code.call("llvm.trap", [])
    return state.advanced((tile * _ROWS + row + 1) * _ROW_BYTES)


def _each_row(operation):
    def on_tile(state, tile, *arguments):
        with state.code.counting(0, _ROWS) as row:
            operation(_row(state, tile, row), row, state, *arguments)

    return on_tile


def _tile_product(add, element):
    def on_row(total, row, state, left, right):
        with state.code.counting(0, _ROWS) as k:
            a = _row(state, left, row).advanced(k * 4).load("i32").splat(16)
            total.store(add(total.load(element, 16), a, _row(state, right, k).load("i32", 16)))

    return _each_row(on_row)


_OPERATIONS = {
    "dpbf16ps": lambda _, *operands: _add_bf16_pairs(*operands),
    "vpdpbusd": lambda _, *operands: _add_byte_quads(*operands, "lshr"),
    "ldtilecfg": lambda state, source: state.store(source.load("i8", 64)),
    "tilerelease": lambda state: state.store(state.code.zero("i8")),
    "tilezero": _each_row(lambda at, *_: at.store(at.code.constant("i8", 0, _ROW_BYTES))),
    "tileloadd64": _each_row(
        lambda at, row, _, base, stride: at.store(base.advanced(row * stride).load("i8", _ROW_BYTES))
    ),
    "tilestored64": _each_row(
        lambda at, row, _, base, stride: base.advanced(row * stride).store(at.load("i8", _ROW_BYTES))
    ),
    "tdpbf16ps": _tile_product(_add_bf16_pairs, "float"),
    "tdpbssd": _tile_product(_add_byte_quads, "i32"),
}
_OPERATIONS["tileloaddt164"] = _OPERATIONS["tileloadd64"]  # It only adds a hint for the cache.
