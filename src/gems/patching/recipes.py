"""Which modules are known, and what each gets. Classes are told by name, without importing transformers."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from torch import nn

from . import layers, loss
from .decoder import decoder_layer
from .rotation import attention, with_fused_rotation

_FAMILIES = ("Llama", "Qwen2", "Mistral", "Gemma")
_GPT2 = "transformers.models.gpt2.modeling_gpt2.GPT2LMHeadModel"
_GATED = {
    "torch.nn.modules.activation.SiLU": "silu_and_mul",
    "transformers.activations.SiLUActivation": "silu_and_mul",
    "transformers.activations.GELUActivation": "gelu_and_mul",
    "transformers.activations.GELUTanh": "gelu_tanh_and_mul",
    "transformers.activations.NewGELUActivation": "gelu_tanh_and_mul",
}


class Recipe(NamedTuple):
    op: str
    forward: Callable[..., Any]
    shows_signature: bool = False  # `generate` and `Trainer` look at a model's.


def recipes_for(model: nn.Module, keep_logits: bool) -> Iterator[tuple[str, nn.Module, Recipe]]:
    """Leaves out modules whose `forward` has been replaced already."""
    projections: set[nn.Module] = set()
    for name, module in model.named_modules():
        is_projection = module in projections and type(module) is nn.Linear
        recipe = Recipe("linear", layers.projection) if is_projection else _recipe_for(module, keep_logits)
        if recipe and "forward" not in vars(module):
            if recipe.forward is attention:
                projections.update(module.children())
            yield name, module, recipe


def _recipe_for(module: nn.Module, keep_logits: bool) -> Recipe | None:
    """A subclass may do anything, so only the very classes count."""
    path = _path_of(module)
    if path == _GPT2:
        return _loss_recipe(keep_logits)
    for family in _FAMILIES:
        match path.removeprefix(f"transformers.models.{family.lower()}.modeling_{family.lower()}.{family}"):
            case "RMSNorm":
                return Recipe("rms_norm", layers.gemma_norm if family == "Gemma" else layers.llama_norm)
            case "MLP" if gated := _GATED.get(_path_of(module.act_fn)):
                return Recipe(gated, partial(layers.mlp, gated))
            case "Attention" if with_fused_rotation(type(module).forward):
                return Recipe("rotary_embedding", attention)
            case "DecoderLayer":
                return Recipe("decoder_layer", decoder_layer)
            case "ForCausalLM":
                return _loss_recipe(keep_logits)
    return None


def _loss_recipe(keep_logits: bool) -> Recipe:
    if keep_logits:
        return Recipe("cross_entropy", loss.with_logits, shows_signature=True)
    return Recipe("linear_cross_entropy", loss.without_logits, shows_signature=True)


def _path_of(instance: object) -> str:
    return f"{type(instance).__module__}.{type(instance).__qualname__}"
