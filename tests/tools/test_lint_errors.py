"""`gems explain`, on the errors that the installed Triton really raises."""

import textwrap

import pytest
import torch

from .triton_errors import BOOK, IS_OLDER_TRITON, SINCE_TRITON_3_9, error_of, printed, programs

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="the examples run on the CPU")
CASES = {case: (rule, program) for rule, case, program in programs()}


def explained(text):
    return [rule.id for rule in BOOK.explain(text)]


@pytest.mark.parametrize("case", CASES)
def test_the_first_rule_is_the_right_one(case, tmp_path, capfd):
    if IS_OLDER_TRITON and case in SINCE_TRITON_3_9:
        pytest.skip("needs Triton 3.9")
    rule, program = CASES[case]
    error = error_of(program, tmp_path)
    assert error
    output = capfd.readouterr().err + printed(error)  # MLIR's verifier writes its complaint itself.
    assert explained(output)[:1] == [rule], output[-600:]
    # A failed `static_assert` of Triton's own has a rule for its message, and the general one.
    assert set(explained(output)) <= {rule, "static-assertion"}, output[-600:]


@pytest.mark.parametrize("case", ["y = x_ptr[offsets]", "y = x[n]", "y = tl.arange(BLOCK)"])
def test_an_error_in_pytests_report(case, tmp_path):
    rule, program = CASES[case]
    error = error_of(program, tmp_path)
    assert explained(textwrap.indent(f"{type(error).__name__}: {error}", "E       ")) == [rule]


def test_an_error_copied_with_the_terminals_padding(tmp_path):
    rule, program = CASES["y = x[n]"]
    assert explained(printed(error_of(program, tmp_path)).replace("\n", "   \n")) == [rule]


def test_a_comment_in_the_quoted_code_is_no_error(tmp_path):
    rule, program = CASES["y = tl.exp(half)"]
    commented = program.replace("offsets < n", "offsets < n  # guards against out-of-bounds accesses")
    assert explained(printed(error_of(commented, tmp_path))) == [rule]


@pytest.mark.parametrize(
    "code", ["None.dtype", "len(3)", "a, b = 1, 2, 3", "torch.zeros()", "torch.ones(2).sum(3)", "(1.5).shape"]
)
def test_errors_that_are_not_tritons_match_no_rule(code, tmp_path):
    assert explained(printed(error_of(f"import torch\n{code}", tmp_path))) == []
