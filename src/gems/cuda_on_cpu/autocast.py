"""CUDA's autocast, whose lists of ops differ from the CPU's: `softmax` and `sum` give fp32, for example.

torch keeps the state as ever. Its kernels cast only real CUDA tensors, so these take their place.
"""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from ..interop import torch_internals, torch_patching
from .placement import is_on_device, tensors_among
from .replacing import replace

LOWER_PRECISION = """
    _convolution _convolution.deprecated _scaled_dot_product_flash_attention _thnn_fused_gru_cell
    _thnn_fused_lstm_cell addbmm addmm addmv addr baddbmm bmm chain_matmul conv1d conv2d conv3d conv_tbc
    conv_transpose1d conv_transpose2d.input conv_transpose3d.input convolution einsum gru_cell
    linalg_multi_dot linalg_vecdot linear lstm_cell matmul mm mv prelu rnn_relu_cell rnn_tanh_cell
    scaled_dot_product_attention
""".split()
FLOAT32 = """
    _upsample_bicubic2d_aa _upsample_bilinear2d_aa _upsample_nearest_exact1d _upsample_nearest_exact2d
    _upsample_nearest_exact3d acos asin binary_cross_entropy_with_logits cdist cosh cosine_embedding_loss
    cosine_similarity cumprod cumsum dist erfinv exp expm1 frobenius_norm.dim group_norm hinge_embedding_loss
    huber_loss kl_div l1_loss layer_norm linalg_matrix_norm linalg_matrix_norm.str_ord linalg_vector_norm log
    log10 log1p log2 log_softmax.int logsumexp margin_ranking_loss mse_loss multi_margin_loss
    multilabel_margin_loss native_layer_norm nll_loss nll_loss2d norm.Scalar norm.ScalarOpt_dim nuclear_norm
    nuclear_norm.dim pdist poisson_nll_loss pow.Scalar pow.Tensor_Scalar pow.Tensor_Tensor prod prod.dim_int
    reciprocal renorm rms_norm rsqrt sinh smooth_l1_loss soft_margin_loss softmax.int softplus sum
    sum.dim_IntList tan triplet_margin_loss upsample_bicubic2d upsample_bilinear2d upsample_linear1d
    upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_trilinear3d
""".split()
WIDEST = "addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot vdot".split()

# From a call's arguments, the dtype to cast them to; None leaves them.
Policy = Callable[[list[Any]], torch.dtype | None]


def _is_eligible(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() and tensor.dtype != torch.float64 and is_on_device(tensor)


def _lower_precision(arguments: list[Any]) -> torch.dtype:
    return torch.get_autocast_dtype("cuda")


def _float32(arguments: list[Any]) -> torch.dtype | None:
    return None if any(isinstance(each, torch.dtype) for each in arguments) else torch.float32


def _widest(arguments: list[Any]) -> torch.dtype | None:
    has_float32 = any(each.dtype == torch.float32 and _is_eligible(each) for each in tensors_among(arguments))
    return torch.float32 if has_float32 else None


def _casting(overload: torch_internals.Overload, policy: Policy) -> Callable[..., Any]:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        with torch_patching.below_cuda_autocast():
            if dtype := policy([*args, *kwargs.values()]):
                args, kwargs = torch_internals.tree_map_only(
                    torch.Tensor, lambda each: each.to(dtype) if _is_eligible(each) else each, (args, kwargs)
                )
            return overload(*args, **kwargs)

    torch_internals.hide_from_dynamo(kernel.__code__)
    return kernel


@cache
def _kernels() -> torch.library.Library:
    library = torch.library.Library("aten", "IMPL", "AutocastCUDA")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for names, policy in ((LOWER_PRECISION, _lower_precision), (FLOAT32, _float32), (WIDEST, _widest)):
            for name in names:
                op, _, form = name.partition(".")
                overload = getattr(getattr(torch.ops.aten, op), form or "default")
                if torch_internals.has_kernel(overload, "AutocastCUDA"):  # The lists grow with torch.
                    library.impl(overload, _casting(overload, policy), allow_override=True)
    return library


def install() -> None:
    switch: Callable[..., None] = torch.set_autocast_enabled

    def set_autocast_enabled(*args: Any, **kwargs: Any) -> None:
        switch(*args, **kwargs)
        if torch.is_autocast_enabled("cuda"):
            _kernels()
            torch_patching.send_cpu_tensors_to_cuda_autocast()

    replace(torch, "set_autocast_enabled", set_autocast_enabled)
