"""Fits a decoder with a cache into less memory, and generates text with it in stock onnxruntime.

    pip install onnxruntime-genai torch transformers
    python -m onnxruntime_genai.models.builder -m HuggingFaceTB/SmolLM2-135M-Instruct -o smol \\
        -p int4 -e cpu --extra_options hf_token=false
    python examples/generate.py smol/model.onnx out "Why is the sky blue?"

Any export will do that has `input_ids`, `past_key_values.*`, `logits` and `present.*`.
"""

import argparse
import os
import sys
from collections.abc import Collection, Iterator
from concurrent.futures import ProcessPoolExecutor, wait
from dataclasses import dataclass
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import psutil

import lowtide

MIB = 1 << 20
POLL_SECONDS = 0.002
CHAT_ML = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"


@dataclass(frozen=True)
class Request:
    prompt: list[int]
    most_tokens: int
    stop_tokens: Collection[int] = ()
    head_size: int = 64
    """For a model that does not declare it."""


def optimize(model: Path, folder: Path, longest_prompt: int) -> Path:
    """Sampling reads only the last token's logits, so those of the others need not be computed."""
    lowtide.optimize(
        model,
        folder,
        memory="process",
        slices="logits[:, -1:]",
        dims={"sequence": f"1..{longest_prompt}"},
        on_progress=_show,
    )
    return folder / "model.onnx"


def generate(model: Path, request: Request) -> list[int]:
    """The same code serves the original and the result, with onnxruntime's default options."""
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return list(islice(_greedy_tokens(session, request), request.most_tokens))


def _greedy_tokens(session: onnxruntime.InferenceSession, request: Request) -> Iterator[int]:
    new, seen, cache = request.prompt, 0, _empty_cache(session, request.head_size)
    wanted = ["logits", *(name.replace("past_key_values", "present") for name in cache)]
    while True:
        feeds = cache | {
            "input_ids": np.array([new], np.int64),
            "attention_mask": np.ones((1, seen + len(new)), np.int64),
            "position_ids": np.arange(seen, seen + len(new), dtype=np.int64)[None],
        }
        logits, *grown = session.run(wanted, {i.name: feeds[i.name] for i in session.get_inputs()})
        if (token := int(logits[0, -1].argmax())) in request.stop_tokens:
            return
        yield token
        new, seen, cache = [token], seen + len(new), dict(zip(cache, grown, strict=True))


def _empty_cache(session: onnxruntime.InferenceSession, head_size: int) -> dict[str, np.ndarray]:
    cache = {}
    for each in session.get_inputs():
        if each.name.startswith("past_key_values"):
            _, heads, _, size = each.shape
            dtype = np.float16 if each.type == "tensor(float16)" else np.float32
            shape = 1, heads, 0, size if isinstance(size, int) else head_size
            cache[each.name] = np.zeros(shape, dtype)
    return cache


def generate_measured(model: Path, request: Request) -> tuple[list[int], int]:
    """The tokens, and the peak of private memory in a fresh process, above the idle runtime.

    That is what a container's limit is about: mapped weights don't count, as they can be dropped.
    """
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        process = psutil.Process(pool.submit(_process_id).result())
        peak_bytes = idle_bytes = _private_bytes(process)
        reply = pool.submit(generate, model, request)
        while not wait([reply], POLL_SECONDS).done:
            peak_bytes = max(peak_bytes, _private_bytes(process))
        return reply.result(), peak_bytes - idle_bytes


def _process_id() -> int:
    """Calling it makes the child import this module, and so onnxruntime."""
    return os.getpid()


def _private_bytes(process: psutil.Process) -> int:
    """Only Linux tells mapped files apart. Elsewhere this is all resident memory."""
    memory = process.memory_info()
    return memory.rss - getattr(memory, "shared", 0)


def _show(progress: lowtide.Progress) -> None:
    if progress.message:
        print(f"{progress.stage:<10} {progress.message}", file=sys.stderr)


def compare(model: Path, folder: Path, request: Request, longest_prompt: int) -> list[list[int]]:
    """The tokens of the original, and those of the result."""
    replies = []
    for label, path in (("Before", model), ("After", optimize(model, folder, longest_prompt))):
        tokens, peak_bytes = generate_measured(path, request)
        print(f"{label}: {len(tokens)} tokens in {peak_bytes / MIB:.0f} MiB of private memory")
        replies.append(tokens)
    return replies


def _tokenizer(source: str) -> Any:
    """Imported late, so that the processes that are measured do not load it."""
    try:
        from transformers import AutoTokenizer

        return AutoTokenizer.from_pretrained(source)
    except ImportError:
        sys.exit("This example needs a tokenizer: pip install transformers")
    except (OSError, ValueError):
        sys.exit(f"{source} has no tokenizer. Give its folder or its name with --tokenizer.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("folder", type=Path, help="for the result")
    parser.add_argument("prompt")
    parser.add_argument("--tokenizer", help="a folder or a name, if it is not beside the model")
    parser.add_argument("--tokens", type=int, default=64, help="the most to generate")
    parser.add_argument("--longest-prompt", type=int, default=1024, help="to optimize for")
    parser.add_argument("--head-size", type=int, default=64, help="if the model leaves it open")
    given = parser.parse_args()

    tokenizer = _tokenizer(given.tokenizer or str(given.model.parent))
    text = given.prompt
    if tokenizer.chat_template:
        turns = [{"role": "user", "content": text}]
        text = tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
    prompt = tokenizer.encode(text, add_special_tokens=not tokenizer.chat_template)
    request = Request(prompt, given.tokens, tokenizer.all_special_ids, given.head_size)
    try:
        before, after = compare(given.model, given.folder, request, given.longest_prompt)
    except lowtide.LowtideError as error:
        sys.exit(str(error))
    print(f"\n{tokenizer.decode(after)}\n")
    print("The same tokens." if before == after else f"The original: {tokenizer.decode(before)}")


if __name__ == "__main__":
    main()
