"""Counts the error messages of the installed Triton's front end that `gems explain` knows.

The messages are those written at a `raise`, an `assert` or a `static_assert` in triton/language/*.py and
triton/compiler/code_generator.py, each distinct text once. One counts as known only if a case of
tests/tools/triton_errors.py makes Triton raise it, and `gems explain` then names the case's rule first.

Run it in the repository's root, as `python -m scripts.count_explained_errors`. It lists the others.
"""

import ast
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import triton

from tests.tools.triton_errors import BOOK, error_of, printed, programs

HOLE = "{}"


def template(node: ast.AST) -> str:
    """A message's text, with a HOLE for each part that is computed."""
    match node:
        case ast.Constant(value=str(text)):
            return text
        case ast.JoinedStr(values=parts):
            return "".join(map(template, parts))
        case ast.BinOp(left, ast.Add(), right):
            return template(left) + template(right)
        case ast.Call(func=ast.Attribute(text, "format")):
            return re.sub(r"\{+\}+", HOLE, template(text))
        case ast.Call(args=arguments):
            return max(map(template, arguments), key=len, default=HOLE)
    return HOLE


def messages_in(path: Path) -> Iterator[str]:
    for node in ast.walk(ast.parse(path.read_text())):
        match node:
            case ast.Raise(exc=ast.expr() as message) | ast.Assert(msg=ast.expr() as message):
                yield " ".join(template(message).split())
            case ast.Call(ast.Attribute(attr="static_assert"), [_, message]):
                yield template(message)


def explained_texts() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        for rule, _, program in programs():
            error = error_of(program, Path(folder))
            if error and [each.id for each in BOOK.explain(printed(error))][:1] == [rule]:
                while error:
                    yield " ".join(str(getattr(error, "error_message", None) or error).split())
                    error = error.__cause__ or error.__context__


def main() -> None:
    root = Path(triton.__file__).parent
    files = [*root.glob("language/*.py"), root / "compiler/code_generator.py"]
    messages = {each for file in files for each in messages_in(file) if each.replace(HOLE, "").strip()}
    texts = set(explained_texts())
    unknown = [
        message
        for message in sorted(messages)
        if not any(re.fullmatch(".*".join(map(re.escape, message.split(HOLE))), text) for text in texts)
    ]
    print(*unknown, sep="\n")
    print(
        f"\nTriton {triton.__version__}: {len(messages) - len(unknown)} of {len(messages)} messages are known"
    )


if __name__ == "__main__":
    main()
