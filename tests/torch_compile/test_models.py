"""Small models of `transformers`, randomly initialised, against eager torch."""

import os
import shutil

import pytest

import hfusion_py as hf

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from hfusion_py.torch import backend, capture  # noqa: E402

LAYERS = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4}
DECODER = {**LAYERS, "vocab_size": 64, "num_key_value_heads": 2, "use_cache": False}
TOKENS = {"vocab_size": 64, "use_cache": False, "bos_token_id": 0, "eos_token_id": 0}
MODELS = {
    "LlamaForCausalLM": DECODER,
    "MixtralForCausalLM": {**DECODER, "num_local_experts": 4},
    "GPT2LMHeadModel": {**TOKENS, "n_embd": 32, "n_head": 4},
    "ViTForImageClassification": {
        **LAYERS,
        "image_size": 16,
        "patch_size": 4,
        "num_labels": 5,
        "problem_type": "single_label_classification",
    },
    "T5ForConditionalGeneration": {**TOKENS, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_heads": 4},
}
KINDS = [(dtype, dynamic) for dtype in ("float32", "bfloat16") for dynamic in (False, True)]
EVERY = [(name, *kind) for name in MODELS for kind in KINDS]
CASES = (
    EVERY
    if os.environ.get("HFUSION_TORCH_MODELS") == "all"
    else [EVERY[n] for n in (3, 4, 9, 14, 16)]
)
TORCHS_OWN = {"matmul", "attention", "convolution", "random numbers"}


def build(name, dtype="float32"):
    torch.compiler.reset()
    torch.manual_seed(0)
    kind, options = getattr(transformers, name), {**MODELS[name], "decoder_start_token_id": 0}
    config = kind.config_class(**options, num_hidden_layers=1, num_decoder_layers=1)
    return kind(config).to(getattr(torch, dtype)).eval()


def inputs(model, length):
    if model.main_input_name == "pixel_values":
        pixels = torch.randn(length, 3, 16, 16, dtype=model.dtype)
        return {"pixel_values": pixels, "labels": torch.randint(5, (length,))}
    ids, mask = torch.randint(64, (2, length)), torch.ones(2, length, dtype=torch.long)
    mask[0, -2:] = 0
    return {"input_ids": ids, "labels": ids.clone(), "attention_mask": mask}


def loss_and_gradients(model, given):
    loss = model(**given).loss
    gradients = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
    return loss, torch.cat([gradient.flatten() for gradient in gradients]).float()


@pytest.mark.filterwarnings("ignore:.*scalar loop")
@pytest.mark.parametrize(("name", "dtype", "dynamic"), CASES)
def test_training(name, dtype, dynamic):
    model, tolerance = build(name, dtype), 1e-5 if dtype == "float32" else 3e-2
    compiled = torch.compile(model, backend=backend, dynamic=dynamic)
    for length in (9, 13)[: 1 + dynamic]:
        given = inputs(model, length)
        with torch.compiler.set_stance("default" if length == 9 else "fail_on_recompile"):
            ours = loss_and_gradients(compiled, given)
        for got, expected in zip(ours, loss_and_gradients(model, given), strict=True):
            assert (got - expected).norm() <= tolerance * expected.norm()

    found = capture(model, kwargs=given, backward=True, dynamic=dynamic)
    report = found.to_dict()
    others = [n for op, n in report["left"].items() if set(report["reasons"][op]) - TORCHS_OWN]
    assert sum(others) < 0.03 * report["fused"]
    for region in found.regions:
        assert hf.emit_ascendc(region, target="ascend910b")


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
@pytest.mark.filterwarnings("error:.*stays with torch", "ignore:.*scalar loop")
def test_llama_through_the_printed_kernels():
    model, ids = build("LlamaForCausalLM"), torch.randint(64, (2, 8))
    compiled = torch.compile(model, backend=backend, options={"backend": "ascendc-sim"})
    with torch.no_grad():
        torch.testing.assert_close(compiled(ids).logits, model(ids).logits)
