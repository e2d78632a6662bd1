"""Fine-tunes SmolLM2 with LoRA and transformers' Trainer, on the text of Python's own help.

pip install '.[models]' peft
python examples/finetune.py
"""

import argparse
import tempfile
from pydoc_data.topics import topics

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

import gems

LENGTH = 128


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--steps", type=int, default=20)
    options = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(options.model)
    tokens = torch.tensor([token for text in topics.values() for token in tokenizer(text).input_ids])
    samples = [{"input_ids": row, "labels": row} for row in tokens.unfold(0, LENGTH, LENGTH)]

    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    gems.patch(model)
    gems.enable()
    model = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", r=16))

    with tempfile.TemporaryDirectory() as folder, gems.record() as calls:
        arguments = TrainingArguments(
            folder, max_steps=options.steps, per_device_train_batch_size=2, learning_rate=1e-3,
            logging_steps=5, save_strategy="no", use_cpu=gems.device().type == "cpu",
        )  # fmt: skip
        Trainer(model, arguments, train_dataset=samples).train()
    for name, count in calls.handled.most_common():
        if name.startswith("gems."):
            print(f"{count:6} {name}")


if __name__ == "__main__":
    main()
