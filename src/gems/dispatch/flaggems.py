"""The names that FlagGems 5.0.2 gives its functions, where they are not also the names of gems' ops."""

# Names: the ops or overloads that do their work. Some of those exist only on a GPU.
_ROWS = {
    "_conv_depthwise2d": "_conv_depthwise2d",
    "absolute": "abs",
    "all_dim": "all.dim",
    "all_dims": "all.dims",
    "any_dim": "any.dim",
    "any_dims": "any.dims",
    "arange_start": "arange.start arange.start_step",
    "arcsinh": "asinh",
    "arcsinh_": "asinh_",
    "arcsinh_out": "asinh.out",
    "arctanh_": "atanh_",
    "batch_norm_backward": "native_batch_norm_backward",
    "bitwise_and_scalar": "bitwise_and.Scalar",
    "bitwise_and_scalar_": "bitwise_and_.Scalar",
    "bitwise_and_scalar_tensor": "bitwise_and.Scalar_Tensor",
    "bitwise_and_tensor": "bitwise_and.Tensor",
    "bitwise_and_tensor_": "bitwise_and_.Tensor",
    "bitwise_or_scalar": "bitwise_or.Scalar",
    "bitwise_or_scalar_": "bitwise_or_.Scalar",
    "bitwise_or_scalar_tensor": "bitwise_or.Scalar_Tensor",
    "bitwise_or_tensor": "bitwise_or.Tensor",
    "bitwise_or_tensor_": "bitwise_or_.Tensor",
    "clamp_tensor": "clamp.Tensor",
    "clamp_tensor_": "clamp_.Tensor",
    "clip_": "clamp_",
    "diag": "diag_embed diagonal_copy",
    "div_mode": "div.Scalar_mode div.Tensor_mode",
    "div_mode_": "div_.Scalar_mode div_.Tensor_mode",
    "dropout_backward": "native_dropout_backward",
    "embedding_backward": "embedding_dense_backward",
    "eq_scalar": "eq.Scalar",
    "eye_m": "eye.m",
    "fill_scalar fill_scalar_out": "fill.Scalar",
    "fill_scalar_": "fill_.Scalar",
    "fill_tensor fill_tensor_out": "fill.Tensor",
    "fill_tensor_": "fill_.Tensor",
    "flash_attention_forward": (
        "_flash_attention_forward _scaled_dot_product_flash_attention"
        " _scaled_dot_product_flash_attention_for_cpu"
    ),
    "gather_backward": "scatter_add",
    "ge_scalar": "ge.Scalar",
    "greater": "gt.Tensor",
    "greater_out": "gt.Tensor_out",
    "greater_scalar gt_scalar": "gt.Scalar",
    "greater_scalar_out": "gt.Scalar_out",
    "group_mm": "_grouped_mm",
    "group_norm_backward": "native_group_norm_backward",
    "layer_norm_backward": "native_layer_norm_backward",
    "le_scalar": "le.Scalar",
    "lerp_scalar": "lerp.Scalar",
    "lerp_scalar_": "lerp_.Scalar",
    "lerp_tensor": "lerp.Tensor",
    "lerp_tensor_": "lerp_.Tensor",
    "log_sigmoid": "log_sigmoid_forward",
    "log_softmax_backward": "_log_softmax_backward_data",
    "lt_scalar": "lt.Scalar",
    "max_dim": "max.dim",
    "mean_dim": "mean.dim",
    "min_dim": "min.dim",
    "ne_scalar": "ne.Scalar",
    "nll_loss_nd_backward": "nll_loss_backward nll_loss2d_backward",
    "nll_loss_nd_forward": "nll_loss_forward nll_loss2d_forward",
    "normal_float_tensor": "normal.float_Tensor",
    "normal_tensor_float": "normal.Tensor_float",
    "normal_tensor_tensor": "normal.Tensor_Tensor",
    "pixel_unshuffle_out": "pixel_unshuffle",
    "pow_scalar": "pow.Scalar",
    "pow_tensor_scalar": "pow.Tensor_Scalar",
    "pow_tensor_scalar_ square_": "pow_.Scalar",
    "pow_tensor_tensor": "pow.Tensor_Tensor",
    "pow_tensor_tensor_": "pow_.Tensor",
    "prod_dim": "prod.dim_int",
    "repeat_interleave_self_tensor repeat_interleave_tensor": "repeat_interleave.Tensor",
    "selu_": "elu_",
    "softmax_backward": "_softmax_backward_data",
    "sort_stable": "sort.stable",
    "square_out": "pow.Tensor_Scalar_out",
    "sum_dim": "sum.dim_IntList",
    "sum_dim_out": "sum.IntList_out",
    "sum_out": "sum.default",
    "t_copy_out": "t_copy",
    "to_copy": "_to_copy",
    "true_divide": "div.Scalar div.Tensor",
    "true_divide_": "div_.Scalar div_.Tensor",
    "true_divide_out": "div.out",
    "var_correction var_dim": "var.correction",
    "vector_norm": "linalg_vector_norm",
    "weight_norm_interface": "_weight_norm_interface",
    "weight_norm_interface_backward": "_weight_norm_interface_backward",
    "where_self": "where.self",
    "where_self_out": "where.self_out",
    "zero_out": "zero",
}

# `mm_out` is `mm.out`, and so on.
_WITH_OUT = """
    addmm addmv atan2 bmm ceil copysign cosh cumsum exp expm1 fmin hardsigmoid i0 isneginf log10 logaddexp mm
    reflection_pad1d reflection_pad2d replication_pad1d round signbit softshrink special_i0e
"""

# gems has no kernel for these. torch builds most of them from ops that many other functions use too.
_LACKING = """
    _assert_async _functional_sym_constrain_range_for_size conj_physical isclose isfinite kron lift_fresh_copy
    margin_ranking_loss one_hot quantile repeat_interleave_self_int resolve_conj resolve_neg
    scaled_softmax_backward scaled_softmax_forward
"""

OPS_OF_FLAGGEMS_NAME: dict[str, list[str]] = {
    **{name: ops.split() for row, ops in _ROWS.items() for name in row.split()},
    **{f"{op}_out": [f"{op}.out"] for op in _WITH_OUT.split()},
    **{name: [] for name in _LACKING.split()},
}
