"""GPT-2's own MLP and head, on its own hidden states, against PyTorch."""

import copy
import functools

import pytest
import torch
import transformers

import logitkit as lk

pytestmark = pytest.mark.model


@pytest.fixture(scope="module")
def layers():
    """The MLP's and the head's modules, each with its input and output for one prompt."""
    name = "openai-community/gpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name).requires_grad_(False)
    prompt = "Alan Turing proposed that a machine might one day be said to think, if " * 3
    seen = {}

    def keep(part, module, inputs, output):
        seen.setdefault(part, (module, *inputs, output))

    for part, module in [("mlp", model.transformer.h[5].mlp), ("head", model.lm_head)]:
        module.register_forward_hook(functools.partial(keep, part))
    model(**transformers.AutoTokenizer.from_pretrained(name)(prompt, return_tensors="pt"))
    return seen


def mlp(module, x, place):
    """Its weights are stored as [K, N]."""
    up, down = module.c_fc, module.c_proj
    inner = lk.linear(place(x), place(up.weight).T, place(up.bias), activation="gelu_tanh")
    return lk.linear(inner, place(down.weight).T, place(down.bias))


def head(module, x, place):
    return lk.linear(place(x), place(module.weight), dtype="float32")


def assert_close_to(result, expected, tolerance):
    assert result.shape == expected.shape
    scale = expected.abs().amax(-1, keepdim=True)
    assert ((result.cpu() - expected).abs() <= tolerance * scale).all()


@pytest.mark.parametrize("part", [mlp, head])
@pytest.mark.parametrize("tokens", [slice(None), slice(-1, None)], ids=["prompt", "last"])
def test_f32_matches_the_model_as_it_was_loaded(backend, layers, part, tokens):
    module, x, expected = layers[part.__name__]
    result = part(module, x[:, tokens], lambda tensor: tensor.to(backend.device))
    assert_close_to(result, expected[:, tokens], 5e-6)
    assert torch.equal(result.cpu().argmax(-1), expected[:, tokens].argmax(-1))


@pytest.mark.parametrize("part", [mlp, head])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_16_bits_match_the_model_with_its_numbers_rounded(backend, layers, part, dtype):
    module, x, _ = layers[part.__name__]
    expected = copy.deepcopy(module).to(dtype).float()(x.to(dtype).float())
    result = part(module, x, lambda tensor: tensor.to(backend.device, dtype))
    # The MLP rounds its inner layer and its result. The head's result is f32.
    assert_close_to(result, expected, 2 * torch.finfo(dtype).eps if part is mlp else 2e-5)
