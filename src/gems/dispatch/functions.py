"""The aten ops behind torch's public functions, in the forward and the backward pass.

A row has the ops that do the function's own work, on any device. It leaves out the copies, sums and
arithmetic around them, which every other function uses too: leaving `linear` to torch should not take `add`
with it.
"""

_PRODUCTS = "mm addmm bmm mv dot"
_SOFTMAX = "_softmax _softmax_backward_data"
_LOG_SOFTMAX = "_log_softmax _log_softmax_backward_data"
_NLL_LOSS = "nll_loss_forward nll_loss_backward nll_loss2d_forward nll_loss2d_backward"

# Functions: ops. `*` is as in a shell.
_ROWS = {
    "linear matmul einsum tensordot inner": _PRODUCTS,
    "grouped_mm": "_grouped_mm",
    "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d": (
        "convolution convolution_backward _conv_depthwise2d"
    ),
    "scaled_dot_product_attention": "_scaled_dot_product_* _flash_attention_* _safe_softmax",
    "softmax softmin": _SOFTMAX,
    "log_softmax": _LOG_SOFTMAX,
    "layer_norm": "native_layer_norm native_layer_norm_backward",
    "rms_norm": "_fused_rms_norm _fused_rms_norm_backward",
    "group_norm": "native_group_norm native_group_norm_backward",
    "batch_norm instance_norm": "*batch_norm*",
    "normalize": "linalg_vector_norm",
    "cross_entropy": f"{_LOG_SOFTMAX} {_NLL_LOSS}",
    "nll_loss": _NLL_LOSS,
    "embedding": "embedding embedding_dense_backward",
    "embedding_bag": "_embedding_bag*",
    "dropout": "native_dropout native_dropout_backward bernoulli",
    "dropout1d dropout2d dropout3d alpha_dropout feature_alpha_dropout": "bernoulli",
    "rand rand_like": "uniform",
    "randn randn_like": "normal",
    "randint randint_like": "random",
    "max_pool1d max_pool2d": "max_pool2d_*",
    "max_pool3d": "max_pool3d_*",
    "avg_pool1d": "avg_pool2d avg_pool2d_backward",
    "adaptive_max_pool1d": "adaptive_max_pool2d adaptive_max_pool2d_backward",
    # Pooling to a single element is a mean.
    "adaptive_avg_pool1d adaptive_avg_pool2d": "_adaptive_avg_pool2d* mean",
    "adaptive_avg_pool3d": "_adaptive_avg_pool3d* mean",
    "max_unpool1d": "max_unpool2d",
    "interpolate": "upsample_* _upsample_* _adaptive_avg_pool*",
    "grid_sample": "grid_sampler_*",
    "pad": "constant_pad_nd reflection_pad* replication_pad*",
    "fold unfold": "im2col col2im",
    "pixel_shuffle pixel_unshuffle": "pixel_shuffle pixel_unshuffle",
    "relu": "relu threshold_backward",
    "relu6": "hardtanh hardtanh_backward",
    "selu": "elu elu_backward",
    "celu": "celu elu_backward",
    "prelu": "_prelu_kernel _prelu_kernel_backward",
    "logsigmoid": "log_sigmoid_forward log_sigmoid_backward",
    "argsort msort": "sort",
    "unique": "_unique2 unique_dim",
    "cdist": "_cdist_forward _cdist_backward",
    "pdist": "_pdist_forward _pdist_backward",
    "ctc_loss": "_ctc_loss _ctc_loss_backward",
    "fake_quantize_per_tensor_affine": "*fake_quantize_per_tensor_affine_cachemask*",
    "fake_quantize_per_channel_affine": "fake_quantize_per_channel_affine_cachemask",
    "concat concatenate hstack vstack": "cat",
    "tile": "repeat",
    "take_along_dim": "gather scatter_add",
    "clip": "clamp",
    "square": "pow",
    "outer": "mul",
}

OPS_OF_FUNCTION = {function: ops.split() for row, ops in _ROWS.items() for function in row.split()}
