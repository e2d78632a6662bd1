"""Parameters that span several blocks, and the options that GradScaler adds."""

import torch

from . import call, samples

SHAPES = [(9001,), (48, 160), (3, 5), (), (4100,), (16, 16)]


def _lists(make, signed, positive):
    return [
        [make(*shape, **options) for shape in SHAPES] for options in [{}] * signed + [{"low": 0}] * positive
    ]


def _scalar(make, value):
    return torch.full_like(make(), value, dtype=torch.float32)


def _steps(make):
    return [_scalar(make, 1 + 7**k // 2) for k in range(len(SHAPES))]


def _shared_options(make, is_lr_a_tensor):
    """Plain, with every option, and a step that GradScaler skips."""
    lr, scale = _scalar(make, 0.02) if is_lr_a_tensor else 0.02, _scalar(make, 3)
    yield {"lr": lr, "weight_decay": 0.0, "maximize": False}
    for found_inf in (0, 1):
        scaling = {"grad_scale": scale, "found_inf": _scalar(make, found_inf)}
        yield {"lr": lr, "weight_decay": 0.1, "maximize": True} | scaling


def _declare(overload):
    is_lr_a_tensor = overload == "tensor_lr"

    @samples(f"_fused_adam_.{overload}", f"_fused_adamw_.{overload}")
    def adam(make):
        for options in _shared_options(make, is_lr_a_tensor):
            amsgrad = options["maximize"]
            lists = _lists(make, 3, 2) if amsgrad else [*_lists(make, 3, 1), []]
            betas = {"beta1": 0.25 if amsgrad else 0.9, "beta2": 0.999}
            yield call(*lists, _steps(make), eps=1e-3, amsgrad=amsgrad, **betas, **options)

    @samples(f"_fused_sgd_.{overload}")
    def sgd(make):
        for options in _shared_options(make, is_lr_a_tensor):
            nesterov = options["maximize"]
            momentum = {"momentum": 0.9, "dampening": 0.2, "nesterov": nesterov}
            yield call(*_lists(make, 3, 0), is_first_step=False, **momentum, **options)

    @samples(f"_fused_adagrad_.{overload}")
    def adagrad(make):
        for options in _shared_options(make, is_lr_a_tensor):
            yield call(*_lists(make, 2, 1), _steps(make), lr_decay=0.1, eps=1e-3, **options)


_declare("default")
_declare("tensor_lr")
