"""The programs in examples/python, with real models."""

import re
import runpy
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

import logitkit as lk  # noqa: E402

pytestmark = pytest.mark.model

EXAMPLES = Path(__file__).parents[2] / "examples" / "python"
PROMPT = "The best way to learn a language is"

beam_search = runpy.run_path(str(EXAMPLES / "beam_search.py"))["beam_search"]
speculate = runpy.run_path(str(EXAMPLES / "speculative.py"))["speculate"]


def load(name):
    device = "cuda" if torch.cuda.is_available() and lk.cuda_devices() else "cpu"
    return transformers.AutoModelForCausalLM.from_pretrained(name).to(device)


@pytest.fixture(scope="module")
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")


@pytest.fixture(scope="module")
def small():
    return load("distilbert/distilgpt2")


@pytest.fixture(scope="module")
def large():
    return load("openai-community/gpt2")


@pytest.mark.parametrize(("beams", "stop"), [(3, "<|endoftext|>"), (4, ".")])
def test_beam_search_gives_the_beams_of_transformers(tokenizer, small, beams, stop):
    prompt, (stop_token,) = tokenizer.encode(PROMPT), tokenizer.encode(stop)
    params = lk.SamplingParams(stop_token_ids=[stop_token])
    scores, outputs = zip(*beam_search(small, prompt, params, beams, 10), strict=True)
    theirs = small.generate(
        torch.tensor([prompt], device=small.device),
        num_beams=beams,
        num_return_sequences=beams,
        max_new_tokens=10,
        eos_token_id=stop_token,
        pad_token_id=tokenizer.eos_token_id,
        return_dict_in_generate=True,
        output_scores=True,
    )
    lengths = (theirs.beam_indices >= 0).sum(1).tolist()
    rows = theirs.sequences[:, len(prompt) :].tolist()
    assert list(outputs) == [row[:length] for row, length in zip(rows, lengths, strict=True)]
    assert scores == pytest.approx(theirs.sequences_scores.tolist(), abs=1e-4)
    assert (min(lengths) < 10) == (stop == ".")


def test_beams_carry_their_penalties(tokenizer, small):
    params = lk.SamplingParams(presence_penalty=100)
    found = beam_search(small, tokenizer.encode("one, one, one, one,"), params, 3, 8)
    assert [len(set(tokens)) for _, tokens in found] == [8, 8, 8]


@torch.inference_mode()
def plain_decoding(model, prompt, params, count):
    sampler, cache = (
        lk.Sampler(model.config.vocab_size, 1, model.device),
        transformers.DynamicCache(),
    )
    sampler.start(0, params, prompt)
    inputs, output = torch.tensor([prompt], device=model.device), []
    while len(output) < count and not set(output) & set(params.stop_token_ids):
        inputs = sampler.step(model(inputs, past_key_values=cache).logits[:, -1]).tokens[None]
        output.append(inputs.item())
    return output


@pytest.mark.parametrize(
    ("settings", "use_draft_probs"),
    [
        ({"temperature": 0.8, "top_p": 0.95, "frequency_penalty": 0.3, "penalty_window": 8}, False),
        # A greedy target has only one output, whatever the noise.
        ({"temperature": 0, "repetition_penalty": 1.2, "stop_token_ids": [13]}, True),
    ],
    ids=["sampled", "greedy_with_draft_probs"],
)
def test_speculation_gives_plain_decoding(tokenizer, small, large, settings, use_draft_probs):
    prompt, params = tokenizer.encode(PROMPT), lk.SamplingParams(**settings, seed=1)
    passes = list(speculate(large, small, prompt, params, 16, 3, use_draft_probs))
    output = [token for kept in passes for token in kept]
    assert output == plain_decoding(large, prompt, params, 16)
    assert len(output) / 4 < len(passes) < len(output)


def test_a_model_that_drafts_for_itself_is_always_right(tokenizer, small):
    prompt, params = tokenizer.encode(PROMPT), lk.SamplingParams(presence_penalty=1, seed=2)
    passes = speculate(small, small, prompt, params, 9, 3, use_draft_probs=True)
    assert [len(kept) for kept in passes] == [4, 4, 1]


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("beam_search", ["--beams", "2"], rf"(-\d\.\d+ '{PROMPT} .+'\n){{2}}"),
        ("speculative", ["--draft-probs", "--seed", "1"], rf"{PROMPT} .+\n4 tokens in \d .+\n"),
    ],
    ids=["beam_search", "speculative"],
)
def test_the_command_line(monkeypatch, capsys, name, options, expected):
    monkeypatch.setattr(sys, "argv", [name, PROMPT, "--max-new-tokens", "4", *options])
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert re.fullmatch(expected, capsys.readouterr().out)
