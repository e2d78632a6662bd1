"""Language models generate on gems."""

import pytest
import torch
import transformers as hf

import gems
from gems.tools.coverage import measure
from tests.support import DEVICE, fallbacks_of

from . import zoo

PRETRAINED = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOP_K = 5


@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.bfloat16, torch.float16], ids=["fp32", "bf16", "fp16"]
)
@pytest.mark.parametrize("recipe", [zoo.gpt2, zoo.llama])
def test_sampling(recipe, dtype):
    """gems' random stream is its own, so its tokens are checked against stock's logits for the same text."""
    model, batch = zoo.build(recipe, DEVICE, dtype)
    model.eval()
    prompt = batch["input_ids"][:, :8]
    options = {"do_sample": True, "top_k": TOP_K, "top_p": 0.95, "temperature": 0.8, "max_new_tokens": 6}
    options |= {"attention_mask": torch.ones_like(prompt), "pad_token_id": 0, "min_new_tokens": 6}

    def sample(seed):
        torch.manual_seed(seed)
        return model.generate(prompt, output_logits=True, return_dict_in_generate=True, **options)

    with gems.use_gems(force=True):
        with measure() as coverage:
            first = sample(1)
        again, other = sample(1), sample(2)
    assert coverage.share >= 0.99, coverage.report()
    assert coverage.served["multinomial.default"] == 6
    assert first.sequences.equal(again.sequences) and not first.sequences.equal(other.sequences)

    logits = torch.stack(first.logits, 1)
    with torch.no_grad():
        stock = model(first.sequences).logits[:, 7:-1].float()
    torch.testing.assert_close(
        logits, stock, rtol=0, atol=8 * torch.finfo(dtype).eps * stock.abs().max().item()
    )
    drawn = logits.gather(-1, first.sequences[:, 8:, None])
    # One more than k, since the end token is barred and may have been among them.
    assert ((logits > drawn).sum(-1) <= TOP_K).all()


def test_a_pretrained_model_gives_stocks_greedy_tokens():
    try:
        tokenizer = hf.AutoTokenizer.from_pretrained(PRETRAINED)
        model = hf.AutoModelForCausalLM.from_pretrained(PRETRAINED, dtype=torch.float32).to(DEVICE)
    except OSError as error:
        pytest.skip(f"{PRETRAINED} could not be downloaded: {error}")
    chat = [{"role": "user", "content": "What is a compiler?"}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt").to(DEVICE)

    stock = model.generate(**prompt, do_sample=False, max_new_tokens=16)
    with gems.use_gems(force=True), gems.record() as calls:
        ours = model.generate(**prompt, do_sample=False, max_new_tokens=16)
    assert ours.tolist() == stock.tolist()
    assert calls.handled["mm.default"] and not fallbacks_of(calls)
