"""Every case is sound: it runs on stock torch, and its check tells a right result from a wrong one."""

import itertools
from functools import partial

import pytest
import torch

from benchmarks import cases, jobs, rivals
from benchmarks.case import Case
from benchmarks.cases import headline, models
from benchmarks.measure_model import complaint_about
from benchmarks.workloads import CHECKED_TOKENS, Generation
from gems.tools.inputs import Maker
from gems.tools.results import mismatch, snapshot

CPU, GPU = torch.device("cpu"), torch.device("cuda")
OP_CASES = [case for family in cases.FAMILIES[:-1] for case in cases.family(family) if isinstance(case, Case)]
SMALL = {
    1: (1000,),
    2: (300, 70),
    3: (33, 20, 17),
    4: (2, 32, 9, 8),
    5: (2, 8, 9, 3, 2),
    6: (2, 3, 9, 4, 3, 2),
}
TINY_LLAMA = models.SMOLLM2 | {
    "vocab_size": 50,
    "hidden_size": 36,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
}


@pytest.mark.parametrize("case", [case for case in OP_CASES if case.shapes.cpu], ids=lambda case: case.name)
def test_a_case_passes_its_check_and_can_fail_it(case):
    shape = SMALL[len(case.shapes.listed(CPU, "quick")[0])]
    arguments = case.inputs(Maker(torch.float32, CPU), *shape)
    output = snapshot((case.kernel or case.call)(*arguments))
    assert case.check(output, case.call, arguments) is None
    assert case.check([output[0] * 2 + 1, *output[1:]], case.call, arguments)


@pytest.mark.parametrize("device", [CPU, GPU], ids=str)
def test_every_listed_shape_suits_its_case(device):
    listed = jobs.select(device, "full")
    assert {job.family for job in listed} == set(cases.FAMILIES[:-1])
    for job in listed:
        case = cases.find(job.name)[1]
        assert not isinstance(case, Case) or jobs.takes(case, job.shape), job


def test_the_check_sees_one_bad_element():
    x = torch.randn(1000)
    for bad in (x[7] + 0.01, torch.nan, torch.inf):
        wrong = x.clone()
        wrong[7] = bad
        assert mismatch(wrong, torch.clone, [x])
    assert mismatch(x.double(), torch.clone, [x])


@pytest.mark.parametrize(
    "build",
    [
        partial(models.prefill, TINY_LLAMA),
        partial(models.decoding, TINY_LLAMA),
        partial(models.llama_training, TINY_LLAMA),
        pytest.param(partial(models.gpt2_training, 1), marks=pytest.mark.full),
        pytest.param(models.resnet50_training, marks=pytest.mark.full),
    ],
    ids=["prefill", "decoding", "llama", "gpt2", "resnet50"],
)
def test_the_copies_of_a_model_take_the_same_steps(build):
    workload = build(CPU, torch.float32, 2, 32)
    first, second = workload.steps().checked, workload.steps().checked
    torch.testing.assert_close([first(), first()], [second(), second()])


@pytest.mark.full
@pytest.mark.parametrize("case", headline.CASES, ids=lambda case: case.name)
def test_a_headline_model_gives_numbers_worth_checking(case):
    for package in case.needs:
        pytest.importorskip(package)
    shape = (1, 32, 2)[: len(case.shapes.listed(CPU, "quick")[0])]
    first, second = (
        steps.checked() for steps in map(case.build(CPU, torch.float32, *shape).steps, [None] * 2)
    )
    torch.testing.assert_close(first, second)
    assert 1e-3 < first.abs().mean() < 1e3


def tiny_generation(dtype, **sizes):
    torch.manual_seed(0)
    return Generation(models.llama(TINY_LLAMA | sizes, CPU, dtype), torch.randint(50, (1, 12)), new_tokens=5)


def test_each_side_generates_at_the_same_new_lengths():
    workload = tiny_generation(torch.float32)
    ours, theirs = ([steps.timed() for _ in range(3)] for steps in (workload.steps(), workload.steps()))
    torch.testing.assert_close(ours, theirs)
    ends = [12, *(text.shape[1] for text in ours)]
    assert all(end - workload.new_tokens > last_end for last_end, end in itertools.pairwise(ends))


def test_the_checked_generation_follows_its_script():
    workload = tiny_generation(torch.float32)
    expected = workload.model(workload.script).logits[:, -CHECKED_TOKENS - 1 : -1].transpose(0, 1)
    torch.testing.assert_close(workload.steps().checked(), expected)


@pytest.mark.full
@pytest.mark.parametrize("runtime", rivals.RUNTIMES)
def test_another_runtime_computes_the_same(runtime):
    for package in rivals.PACKAGES[runtime]:
        pytest.importorskip(package)
    if runtime == "llama.cpp":
        # Weights large enough for attention to depend on positions.
        workload = tiny_generation(
            torch.bfloat16, hidden_size=576, intermediate_size=64, initializer_range=0.06
        )
    else:
        workload = headline.embeddings(3, CPU, torch.float32, 2, 24)
    theirs, stock = rivals.RUNTIMES[runtime](workload), workload.steps()
    theirs.timed()
    tolerance = 5e-2 if runtime == "llama.cpp" else 1e-4
    assert complaint_about(theirs.checked().double(), stock.checked().double(), tolerance) is None
