"""Beam search with a transformers model, and a logitkit slot for each beam."""

import argparse

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache, PreTrainedModel

import logitkit as lk


@torch.inference_mode()
def beam_search(
    model: PreTrainedModel,
    prompt: list[int],
    params: lk.SamplingParams,
    beams: int,
    max_new_tokens: int,
) -> list[tuple[float, list[int]]]:
    """The best continuations with their mean logprobs, best first. A stop token ends one."""
    device, stop_tokens = model.device, set(params.stop_token_ids)
    sampler = lk.Sampler(model.config.vocab_size, beams, device)
    slots = list(range(beams))
    sampler.start(slots, params, [prompt] * beams)

    # The beams begin alike, so all but the first are left out of the first step.
    scores = [0.0] + [-torch.inf] * (beams - 1)
    outputs: list[list[int]] = [[]] * beams
    finished: list[tuple[float, list[int]]] = []
    inputs, cache = torch.tensor([prompt] * beams, device=device), DynamicCache()
    # With this many candidates, enough go on even if every beam offers every stop token.
    wanted = beams * (1 + len(stop_tokens))

    for length in range(1, max_new_tokens + 1):
        logits = model(inputs, past_key_values=cache, logits_to_keep=1).logits[:, -1]
        best = sampler.beam_candidates(logits[None], [slots], [scores], wanted)
        best.check()
        columns = (array[0].tolist() for array in (best.scores, best.parents, best.tokens))

        running = []
        for place, (score, parent, token) in enumerate(zip(*columns, strict=True)):
            if token not in stop_tokens and length < max_new_tokens:
                running.append((score, parent, token))
            elif place < beams:
                finished.append((score / length, [*outputs[parent], token]))
        finished = sorted(finished, reverse=True)[:beams]
        if not running or (len(finished) == beams and running[0][0] / length <= finished[-1][0]):
            break

        scores, parents, tokens = map(list, zip(*running[:beams], strict=True))
        sampler.copy(slots, parents)
        sampler.append(slots, tokens)
        cache.reorder_cache(torch.tensor(parents, device=device))
        outputs = [[*outputs[parent], token] for _, parent, token in running[:beams]]
        inputs = torch.tensor(tokens, device=device)[:, None]
    return finished


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The best way to learn a language is")
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--beams", type=int, default=4)
    parser.add_argument("--max-new-tokens", type=int, default=24)
    parser.add_argument("--repetition-penalty", type=float, default=1.0)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = AutoModelForCausalLM.from_pretrained(args.model).to(args.device)
    params = lk.SamplingParams(
        repetition_penalty=args.repetition_penalty, stop_token_ids=[tokenizer.eos_token_id]
    )
    prompt = tokenizer.encode(args.prompt)
    for score, tokens in beam_search(model, prompt, params, args.beams, args.max_new_tokens):
        print(f"{score:.3f} {tokenizer.decode(prompt + tokens)!r}")


if __name__ == "__main__":
    main()
