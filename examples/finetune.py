"""Fine-tunes distilgpt2 on a text file in the Hugging Face Trainer, within a memory budget.

Needs the torch extra, and `pip install transformers accelerate`. The model is downloaded once.

    python examples/finetune.py [TEXT_FILE] [--budget 1GiB | --plain]
"""

import argparse
from pathlib import Path
from pydoc_data.topics import topics
from tempfile import TemporaryDirectory

import transformers

import lowtide.torch

MODEL = "distilbert/distilgpt2"


def examples(text: str, length: int) -> list[dict[str, list[int]]]:
    """The text's tokens, cut into rows of one length."""
    tokens = transformers.AutoTokenizer.from_pretrained(MODEL)(text, verbose=False)["input_ids"]
    if len(tokens) < length:
        raise SystemExit(f"The text has only {len(tokens)} tokens. Give more, or a lower --length.")
    rows = (tokens[end - length : end] for end in range(length, len(tokens) + 1, length))
    return [{"input_ids": row, "labels": row} for row in rows]


def finetune(given: argparse.Namespace) -> list[float]:
    """Returns each step's loss."""
    text = given.text.read_text(errors="replace") if given.text else "\n".join(topics.values())
    rows = examples(text, given.length)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    if not given.plain:
        # The Trainer reads only the loss. Without `outputs`, the logits would have to exist.
        model = lowtide.torch.compile(model, budget=given.budget, outputs=["loss"])

    with TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            max_steps=given.steps,
            per_device_train_batch_size=given.batch,
            gradient_accumulation_steps=given.accumulate,
            logging_steps=1,
            save_strategy="no",
            dataloader_pin_memory=False,
        )
        trainer = transformers.Trainer(model, arguments, train_dataset=rows)
        trainer.train()
    if not given.plain:
        print(*model.plans, sep="\n")
    if given.save:
        trainer.save_model(given.save)
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


def parse(words: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text", nargs="?", type=Path, help="by default, Python's help topics")
    parser.add_argument("--budget", default="600MiB", help="for activations and new gradients")
    parser.add_argument("--plain", action="store_true", help="train without lowtide")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--batch", type=int, default=4, help="rows in a batch")
    parser.add_argument("--length", type=int, default=512, help="tokens in a row")
    parser.add_argument("--accumulate", type=int, default=1, help="batches in a step")
    parser.add_argument("--save", metavar="FOLDER", help="where to save the model")
    given = parser.parse_args(words)
    if given.text and not given.text.is_file():
        parser.error(f"{given.text} is not a file")
    return given


if __name__ == "__main__":
    finetune(parse())
