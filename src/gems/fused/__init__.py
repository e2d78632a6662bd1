"""Operators that aten lacks, as `torch.library` custom ops. They need no `gems.enable()`.

They may import `ops` and the packages below that.
"""

from .adamw import adamw_step
from .attention import attention
from .block_scaled import block_scaled_matmul
from .cross_entropy import cross_entropy
from .distillation import linear_distillation_loss
from .experts import mixture_of_experts
from .fp8_quantization import quantize_fp8
from .gated_delta_rule import gated_delta_rule
from .gating import gelu_and_mul, silu_and_mul
from .grouped_matmul import grouped_matmul
from .latent_attention import paged_latent_attention
from .linear_cross_entropy import linear_cross_entropy, linear_log_probs
from .multimodal_rotary import multimodal_rotary_embedding
from .norms import add_layer_norm, add_rms_norm, rms_norm
from .paged_attention import paged_attention
from .paged_cache import write_paged_cache
from .preferences import linear_dpo_loss, linear_grpo_loss
from .repetition import repetition_penalty
from .rotary import rotary_embedding
from .routing import topk_softmax
from .sampling import sample_tokens

__all__ = [
    "adamw_step",
    "add_layer_norm",
    "add_rms_norm",
    "attention",
    "block_scaled_matmul",
    "cross_entropy",
    "gated_delta_rule",
    "gelu_and_mul",
    "grouped_matmul",
    "linear_cross_entropy",
    "linear_distillation_loss",
    "linear_dpo_loss",
    "linear_grpo_loss",
    "linear_log_probs",
    "mixture_of_experts",
    "multimodal_rotary_embedding",
    "paged_attention",
    "paged_latent_attention",
    "quantize_fp8",
    "repetition_penalty",
    "rms_norm",
    "rotary_embedding",
    "sample_tokens",
    "silu_and_mul",
    "topk_softmax",
    "write_paged_cache",
]
