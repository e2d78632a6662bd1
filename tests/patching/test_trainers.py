"""Patched models under the libraries that train them."""

import copy
import subprocess
import sys
from pathlib import Path

import datasets
import peft
import pytest
import tokenizers
import torch
import transformers as hf
import trl

import gems

from ..support import DEVICE, make
from .small_models import VOCABULARY, build

STEPS = 3


@pytest.fixture
def options(tmp_path):
    return {
        "output_dir": tmp_path, "max_steps": STEPS, "per_device_train_batch_size": 2, "learning_rate": 1e-2,
        "gradient_accumulation_steps": 2, "logging_steps": 1, "save_strategy": "no", "bf16": False,
        "use_cpu": DEVICE.type == "cpu", "disable_tqdm": True,
    }  # fmt: skip


@pytest.fixture
def tokenizer():
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(k): k for k in range(VOCABULARY)}, "0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return hf.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="0", eos_token="2")


def texts(*columns):
    def text():
        return "".join(f"{word} " for word in (make.index(VOCABULARY - 3, 8) + 3).tolist())

    return datasets.Dataset.from_dict({name: [text() for _ in range(12)] for name in columns})


def follow(make_trainer, tolerance=1e-4, make_stock_trainer=None):
    """The calls of a patched model's training, whose losses are stock's. Then the patch is undone."""

    def losses(trainer):
        trainer.train()
        return [each["loss"] for each in trainer.state.log_history if "loss" in each]

    expected, model = losses((make_stock_trainer or make_trainer)(build("Qwen3"))), build("Qwen3")
    with gems.patch(model), gems.record() as calls:
        assert losses(make_trainer(model)) == pytest.approx(expected, rel=tolerance)
    tokens = make.index(VOCABULARY, 1, 5)
    with gems.record() as later_calls:
        assert model.train()(tokens, labels=tokens).logits is not None
    assert len(expected) == STEPS and not later_calls.handled
    return calls.handled


@pytest.mark.parametrize(("with_lora", "bf16"), [(False, False), (True, False), (True, True)])
def test_trainer(with_lora, bf16, options):
    rows = make.index(VOCABULARY, 12, 16).cpu()
    samples = [{"input_ids": row, "labels": row.masked_fill(row % 3 == 0, -100)} for row in rows]

    def trainer(model):
        lora = peft.LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear")
        model = peft.get_peft_model(model, lora) if with_lora else model
        return hf.Trainer(model, hf.TrainingArguments(**options | {"bf16": bf16}), train_dataset=samples)

    assert follow(trainer, 5e-3 if bf16 else 1e-4)["gems.linear_cross_entropy"] == 2 * STEPS


class FusedSFTTrainer(trl.SFTTrainer):
    compute_loss = hf.Trainer.compute_loss


@pytest.mark.parametrize("cls", [trl.SFTTrainer, FusedSFTTrainer])
def test_supervised_fine_tuning(cls, options, tokenizer):
    data = texts("text")

    def trainer(model, cls=cls):
        return cls(model, trl.SFTConfig(**options), train_dataset=data, processing_class=tokenizer)

    calls = follow(trainer, make_stock_trainer=lambda model: trainer(model, trl.SFTTrainer))
    assert calls["gems.silu_and_mul"] >= 4 * STEPS
    assert calls["gems.linear_cross_entropy"] == 2 * STEPS * (cls is FusedSFTTrainer)


class FusedDPOTrainer(trl.DPOTrainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        tokens, mask = inputs["input_ids"], inputs["attention_mask"]
        target = tokens.masked_fill(inputs["completion_mask"] == 0, -100)[:, 1:]

        def head_of(each):
            hidden = each.model(tokens, mask, use_cache=False).last_hidden_state
            return hidden[:, :-1], each.lm_head.weight, target

        with torch.no_grad():
            reference = gems.fused.linear_log_probs(*head_of(self.ref_model)).sum(-1)
        return gems.fused.linear_dpo_loss(*head_of(model), reference, beta=self.args.beta)


@pytest.mark.parametrize("cls", [trl.DPOTrainer, FusedDPOTrainer])
def test_preference_optimisation(cls, options, tokenizer):
    data = texts("prompt", "chosen", "rejected")

    def trainer(model, cls=cls):
        arguments = trl.DPOConfig(**options)
        return cls(model, copy.deepcopy(model), arguments, train_dataset=data, processing_class=tokenizer)

    calls = follow(trainer, make_stock_trainer=lambda model: trainer(model, trl.DPOTrainer))
    assert calls["gems.silu_and_mul"] >= 8 * STEPS
    assert bool(calls["gems.linear_cross_entropy"]) == (cls is FusedDPOTrainer)


@pytest.mark.skipif(DEVICE.type != "cpu", reason="the two processes use gloo")
def test_two_processes():
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    command = [
        *launcher,
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
        "-m",
        "tests.patching.ranks",
    ]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr[-4000:]
    assert done.stdout.count("all checks passed") == 2


@pytest.mark.full
def test_the_example():
    """It downloads SmolLM2."""
    command = [sys.executable, Path(__file__).parents[2] / "examples" / "finetune.py", "--steps", "5"]
    assert " 5 gems.linear_cross_entropy" in subprocess.check_output(command, text=True)
