"""A random product of tiles with masked edges, of which the compiler may skip parts."""

_TILE = 4096
TOTALS = {"float32": "float32", "bfloat16": "float32", "int8": "int32"}  # By the type of the operands.


def masked_matmul(random, name, memory, operand):
    """Lines that read two tiles of small values from `memory`, and write the three after them."""
    pick = random.choice
    # Most instructions for narrow operands need a large block.
    sizes = [1, 4, 16, 32] if operand == "float32" else [2, 4, 8, 16, 16, 32, 32, 64, 64]
    rows, depth, columns = pick(sizes), pick(sizes if operand == "float32" else [16, 32, 64, 64]), pick(sizes)

    def edge(size, *shifts):
        return f"(tl.arange(0, {size}) + {pick(['0', 'pid', *shifts])} < {pick(['n', 'n // 4'])})"

    def tile(number, height, width, row_mask, column_mask):
        down, across = pick([(width, 1), (width, 1), (1, height)])
        lanes = f"tl.arange(0, {height})[:, None] * {down} + tl.arange(0, {width})[None, :] * {across}"
        return f"{memory} + ({number * _TILE} + {lanes}), mask={row_mask}[:, None] & {column_mask}[None, :]"

    def load(*place):
        return f"tl.cast(tl.load({tile(*place)}, other={pick([0, 0, 0, 1])}), tl.{operand})"

    def store(number, *shifts):
        place = tile(number, rows, columns, edge(rows, *shifts), edge(columns, *shifts))
        return f"tl.store({place}, value=tl.cast({name}, tl.float64))"

    inner = edge(depth, "step * 8")
    left = load(0, rows, depth, edge(rows), inner)
    right = load(1, depth, columns, pick([inner, inner, edge(depth)]), edge(columns))
    inside, after = "    " + store(2, "step * 8", "falling", "falling"), store(3)
    # Uses that need the whole product, however little of it is stored.
    whole = f"(tl.sum(tl.sum(tl.cast({name}, tl.int32), 1), 0) & 7)"
    turn = f"{name}_turn"
    mark = f"    tl.store({memory} + ({4 * _TILE} + {turn}), 99.0)"
    control_flow = pick(
        [
            [f"for {turn} in range({whole}):", mark],
            [f"for {turn} in range({whole}, 8):", mark],
            [f"for {turn} in range(0, 8, {whole} + 1):", mark],
            [f"{turn} = pid * 0", f"while {turn} < {whole}:", mark, f"    {turn} = {turn} + 1"],
            [f"if {whole} > 3:", mark.replace(turn, "0")],
        ]
    )
    return [
        f"{name} = tl.full(({rows}, {columns}), {pick([0, 1])}, tl.{TOTALS[operand]})",
        "for step in range(trips):",
        "    falling = (2 - step) * 16",
        f"    {name} = tl.dot({left}, {right}, {name}, out_dtype={name}.dtype)",
        *pick([[inside], [after], [inside], [after], [inside, after]]),
        *pick([[], control_flow]),
    ]
