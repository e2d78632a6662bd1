import pytest

from .programs import check_program


@pytest.mark.parametrize(
    "seed", [*range(10), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(10, 150))]
)
def test_random_program(seed):
    check_program(seed)


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(2, 30))])
def test_random_program_in_checked_mode(seed, monkeypatch):
    from gems.backends.selection import selected_backend
    from gems.plan.builder import launcher_of

    monkeypatch.setenv("GEMS_CHECK", "1")
    monkeypatch.setattr(launcher_of(selected_backend()), "kernels", {}, raising=False)
    check_program(seed)
