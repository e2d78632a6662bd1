"""What a model does in a benchmark: infer, train, decode or generate."""

import copy
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn

Prepare = Callable[[nn.Module], Any] | None  # Changes a model in place, as `gems.patch` does.

DECODED_TOKENS = 8
CHECKED_TOKENS = 4


class Steps(NamedTuple):
    checked: Callable[[], Tensor]  # Also warms the caches, and has its calls and its memory counted.
    timed: Callable[[], Any]


class Workload(Protocol):
    def steps(self, prepare: Prepare = None) -> Steps:
        """On a fresh copy of the same weights."""


def _copy(original: nn.Module, prepare: Prepare) -> nn.Module:
    model = copy.deepcopy(original)
    if prepare:
        prepare(model)
    return model


class TensorsOnly(nn.Module):
    """`run(model, *inputs)` as a module that takes and returns bare tensors, which exporters need."""

    def __init__(self, model: nn.Module, run: Callable[..., Tensor]) -> None:
        super().__init__()
        self.model, self.run = model, run

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.run(self.model, *inputs)


@dataclass(frozen=True)
class Inference:
    """A step runs every batch."""

    model: nn.Module
    batches: list[tuple[Tensor, ...]]

    def steps(self, prepare: Prepare = None) -> Steps:
        return self.steps_of(_copy(self.model, prepare).eval())

    def steps_of(self, forward: Callable[..., Tensor]) -> Steps:
        @torch.no_grad()
        def checked() -> Tensor:
            # A CUDA graph writes each batch's result over the last.
            return torch.cat([forward(*batch).flatten().clone() for batch in self.batches])

        @torch.no_grad()
        def timed() -> None:
            for batch in self.batches:
                forward(*batch)

        return Steps(checked, timed)


@dataclass(frozen=True)
class Training:
    """A step is the forward pass, the backward pass and the optimiser's update."""

    model: nn.Module
    make_optimizer: Callable[..., torch.optim.Optimizer]
    inputs: Tensor
    labels: Tensor
    autocast: torch.dtype = torch.float32  # which turns it off

    def steps(self, prepare: Prepare = None) -> Steps:
        model = _copy(self.model, prepare).train()
        optimizer = self.make_optimizer([each for each in model.parameters() if each.requires_grad])

        def step() -> Tensor:
            with torch.autocast(self.inputs.device.type, self.autocast, self.autocast != torch.float32):
                loss = model(self.inputs, labels=self.labels).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            return loss.detach()

        return Steps(step, step)


@dataclass(frozen=True)
class Decoding:
    """A step decodes the last DECODED_TOKENS of `tokens`, one at a time, always at the same lengths."""

    model: nn.Module
    tokens: Tensor
    cache: Any  # of the tokens before those

    def steps(self, prepare: Prepare = None) -> Steps:
        model, cache = _copy(self.model, prepare), copy.deepcopy(self.cache)

        @torch.no_grad()
        def step() -> Tensor:
            for token in self.tokens[:, -DECODED_TOKENS:].split(1, dim=1):
                # The cache goes by position, since its keyword differs between versions of transformers.
                logits = model(token, None, None, cache).logits
            cache.crop(-DECODED_TOKENS)
            return logits

        return Steps(step, step)


@dataclass(frozen=True)
class StaticDecoding:
    """A step decodes `tokens` one at a time, into a cache of fixed size, as CUDA graphs need it."""

    model: Any
    tokens: Tensor
    cache_length: int

    def steps(self, prepare: Prepare = None) -> Steps:
        from transformers import StaticCache

        model, cache = _copy(self.model, prepare), StaticCache(self.model.config, self.cache_length)
        tokens = [each.clone() for each in self.tokens.split(1, dim=1)]

        @torch.no_grad()
        def step() -> Tensor:
            cache.reset()
            for token in tokens:
                logits = model(token, None, None, cache).logits
            return logits.clone()

        with torch.no_grad():  # This allocates the cache, which must not happen in a compiled call.
            self.model(tokens[0], None, None, cache)
        return Steps(step, step)


@dataclass(frozen=True)
class Generation:
    """A timed step is a greedy `generate` of `new_tokens`, at lengths that no earlier step has met.

    With random weights, rounding can change the likeliest token. So the checked step is made to continue
    with the last CHECKED_TOKENS of `script`, and gives the logits on the way.
    """

    model: Any
    script: Tensor
    new_tokens: int

    def prompts(self) -> Iterator[Tensor]:
        """Each is longer than the whole text of the step before."""
        generator, (batch, length) = torch.Generator().manual_seed(0), self.script.shape
        for size in itertools.count(length + 1, self.new_tokens + 1):
            tokens = torch.randint(self.model.config.vocab_size, (batch, size), generator=generator)
            yield tokens.to(self.script.device)

    def steps(self, prepare: Prepare = None) -> Steps:
        model: Any = _copy(self.model, prepare)
        model.generation_config.eos_token_id = None
        prompts, script = self.prompts(), self.script.tolist()

        def generate(prompt: Tensor, count: int, **options: Any) -> Any:
            mask = torch.ones_like(prompt)
            return model.generate(prompt, attention_mask=mask, max_new_tokens=count, **options)

        def checked() -> Tensor:
            generate(self.script, 1)  # At a second length Dynamo traces once more, which is not to be timed.
            output = generate(
                self.script[:, :-CHECKED_TOKENS],
                CHECKED_TOKENS,
                prefix_allowed_tokens_fn=lambda row, so_far: [script[row][len(so_far)]],
                output_logits=True,
                return_dict_in_generate=True,
            )
            return torch.stack(output.logits)

        return Steps(checked, lambda: generate(next(prompts), self.new_tokens))
