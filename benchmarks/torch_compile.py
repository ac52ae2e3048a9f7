"""The torch.compile backend beside eager torch and inductor, on Llamas of two layers.

It needs the `torch` extra, transformers and a C++ compiler. Each cold compile is timed in a new
process with an empty cache, from the call of `torch.compile` to the end of the first step.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial

import torch
from harness import print_machine, print_table, race, ratio
from transformers import LlamaConfig, LlamaForCausalLM
from transformers.models.llama.modeling_llama import LlamaRMSNorm, apply_rotary_pos_emb

BATCH, TOKENS, VOCABULARY, HEAD = 2, 128, 1024, 32
CALLS = 10
"""In a row, since a library's threads go on spinning into the next contender's turn."""


def llama(hidden: int, trains: bool, wrap: Callable) -> Callable[[], torch.Tensor]:
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=hidden,
        intermediate_size=hidden * 11 // 4,
        num_hidden_layers=2,
        num_attention_heads=hidden // HEAD,
        use_cache=False,
    )
    model, ids = LlamaForCausalLM(config), torch.randint(VOCABULARY, (BATCH, TOKENS))
    forward = wrap(model)
    if not trains:
        return torch.no_grad()(lambda: forward(ids).logits)
    optimizer = torch.optim.AdamW(model.parameters())
    update = wrap(optimizer.step)

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        loss = forward(ids, labels=ids).loss
        loss.backward()
        update()
        return loss.detach()

    return step


def between_matmuls(hidden: int, wrap: Callable) -> Callable[[], object]:
    norm, x = LlamaRMSNorm(hidden), torch.randn(BATCH, TOKENS, hidden)
    q, k = (torch.randn(BATCH, TOKENS, hidden // HEAD, HEAD).transpose(1, 2) for _ in range(2))
    cos, sin = (torch.randn(1, TOKENS, HEAD) for _ in range(2))
    gate, up = (torch.randn(BATCH, TOKENS, hidden * 11 // 4) for _ in range(2))

    def layer(x, q, k, cos, sin, gate, up):
        return norm(x), apply_rotary_pos_emb(q, k, cos, sin), torch.nn.functional.silu(gate) * up

    return torch.no_grad()(partial(wrap(layer), x, q, k, cos, sin, gate, up))


CASES = {
    "llama-128": partial(llama, 128, False),
    "llama-1024": partial(llama, 1024, False),
    "train-128": partial(llama, 128, True),
    "norm-rope-swiglu-128": partial(between_matmuls, 128),
    "norm-rope-swiglu-1024": partial(between_matmuls, 1024),
}


def prepared(case: str, backend: str) -> Callable[[], object]:
    torch.manual_seed(0)
    return CASES[case](partial(torch.compile, backend=backend, disable=backend == "eager"))


def cold_seconds(case: str, backend: str, cache: str) -> float:
    command = [sys.executable, __file__, case, "--cold", backend]
    environment = {**os.environ, "TORCHINDUCTOR_CACHE_DIR": cache, "TMPDIR": cache}
    environment["HFUSION_CACHE_DIR"] = cache
    return float(subprocess.check_output(command, env=environment).split()[-1])


def measure(case: str, compilers: list[str], rounds: int) -> list[str]:
    torch.compiler.reset()
    with tempfile.TemporaryDirectory() as cache:
        cold = {backend: cold_seconds(case, backend, cache) for backend in compilers}
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        steps = {backend: prepared(case, backend) for backend in ("eager", *compilers)}
        expected, *others = (step() for step in steps.values())
        for got in others:
            torch.testing.assert_close(got, expected, rtol=1e-3, atol=1e-3)
        times = race({name: partial(repeat, step) for name, step in steps.items()}, rounds)
    ours, has_peer = times["hfusion"], "inductor" in times
    return [
        case,
        f"{ours / CALLS * 1e3:.2f} ms",
        ratio(times["eager"] / ours),
        ratio(times["inductor"] / ours if has_peer else None),
        f"{cold['hfusion']:.1f} s",
        ratio(cold["hfusion"] / cold["inductor"] if has_peer else None),
    ]


def repeat(step: Callable[[], object]) -> None:
    for _ in range(CALLS):
        step()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--no-inductor", action="store_true")
    parser.add_argument("--cold", metavar="BACKEND", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.cold:
        start = time.perf_counter()
        prepared(options.cases[0], options.cold)()
        print(time.perf_counter() - start)
        return
    compilers = ["hfusion"] if options.no_inductor else ["hfusion", "inductor"]
    print_machine()
    header = "Case", "Time", "Over eager", "Over inductor", "Cold compile", "Of inductor's"
    print_table(header, (measure(case, compilers, options.rounds) for case in options.cases))


if __name__ == "__main__":
    main()
