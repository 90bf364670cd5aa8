"""Races the `gpt2` example against `transformers`: greedy decoding of DistilGPT2, in f32.

Both take turns on the same cores and files, and each keeps its best rate. A turn is the prompt and
all new tokens, after a warm-up. It fails if the texts differ, or if Seafan misses the goal.
"""

import argparse
import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

MODEL = "distilbert/distilgpt2"
EXAMPLE = Path(__file__).resolve().parent.parent / "target/release/examples/gpt2"
GOAL = 1.3
# How long PyTorch's threads may spin after its turn, in seconds.
SETTLING = 0.3

# A turn gives the whole text, and the new tokens per second.
Turn = Callable[[], tuple[str, float]]


def seafan(options: argparse.Namespace, folder: Path) -> Turn:
    def turn() -> tuple[str, float]:
        time.sleep(SETTLING)
        command = [options.example, options.prompt, str(options.tokens), folder]
        done = subprocess.run(command, capture_output=True)
        if done.returncode:
            raise SystemExit(done.stderr.decode())
        return done.stdout.decode().removesuffix("\n"), float(done.stderr.split()[0])

    return turn


def peer(options: argparse.Namespace) -> Turn:
    import torch
    import transformers

    torch.set_num_threads(options.threads)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    prompt = tokenizer(options.prompt, return_tensors="pt")

    @torch.inference_mode()
    def generate(tokens: int) -> list[int]:
        settings = {"do_sample": False, "pad_token_id": tokenizer.eos_token_id}
        return model.generate(**prompt, max_new_tokens=tokens, **settings)[0].tolist()

    def turn() -> tuple[str, float]:
        generate(2)
        start = time.perf_counter()
        ids = generate(options.tokens)
        rate = (len(ids) - prompt.input_ids.numel()) / (time.perf_counter() - start)
        return tokenizer.decode(ids, skip_special_tokens=True), rate

    return turn


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--prompt", default="Corals are small animals that", help="the text to continue")
    add("--tokens", type=int, default=100, help="the most tokens to add")
    add("--threads", type=int, default=2, help="how many cores everything is confined to")
    add("--rounds", type=int, default=3, help="how many turns each contender takes")
    add("--example", type=Path, default=EXAMPLE, help="the built example")
    options = parser.parse_args()

    cores = sorted(os.sched_getaffinity(0))
    if not 1 <= options.threads <= len(cores):
        parser.error(f"--threads must be from 1 to {len(cores)}")
    if min(options.rounds, options.tokens) < 1:
        parser.error("--rounds and --tokens must be at least 1")
    if not options.example.exists():
        build = "cargo build --release --features hub --example gpt2"
        parser.error(f"there is no {options.example}: run `{build}`")
    os.sched_setaffinity(0, cores[: options.threads])

    from huggingface_hub import hf_hub_download

    hf_hub_download(MODEL, "tokenizer.json")
    folder = Path(hf_hub_download(MODEL, "model.safetensors")).parent
    turns = {"transformers": peer(options), "Seafan": seafan(options, folder)}
    best = dict.fromkeys(turns, 0.0)
    for _ in range(options.rounds):
        texts = {}
        for name, turn in turns.items():
            texts[name], rate = turn()
            best[name] = max(best[name], rate)
        if texts["Seafan"] != texts["transformers"]:
            raise SystemExit(f"the texts differ: {texts}")

    print(f"Both wrote {texts['Seafan']!r}")
    for name, rate in best.items():
        print(f"{name:12} {rate:6.1f} tokens per second")
    ratio = best["Seafan"] / best["transformers"]
    print(f"{'ratio':12} {ratio:6.2f}")
    if ratio < GOAL:
        raise SystemExit(f"the goal is {GOAL}")


if __name__ == "__main__":
    main()
