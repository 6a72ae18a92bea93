"""Speculative decoding: a small model drafts tokens, and a larger one verifies them in one pass."""

import argparse
from collections.abc import Iterator

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache, PreTrainedModel

import logitkit as lk

TARGET_SLOT, DRAFT_SLOT = 0, 1


class CachedModel:
    """A model with the key-value cache of one sequence."""

    def __init__(self, model: PreTrainedModel) -> None:
        self.model = model
        self.cache = DynamicCache()

    def logits(self, tokens: list[int], positions: int) -> torch.Tensor:
        """`[1, positions, V]` for the last of `tokens`, of which it runs only the new ones."""
        new = torch.tensor([tokens[self.cache.get_seq_length() :]], device=self.model.device)
        return self.model(new, past_key_values=self.cache, logits_to_keep=positions).logits

    def rewind(self, length: int) -> None:
        self.cache.crop(min(0, length - self.cache.get_seq_length()))


@torch.inference_mode()
def speculate(
    target_model: PreTrainedModel,
    draft_model: PreTrainedModel,
    prompt: list[int],
    params: lk.SamplingParams,
    max_new_tokens: int,
    max_drafts: int = 4,
    use_draft_probs: bool = False,
) -> Iterator[list[int]]:
    """Yields the tokens that each pass of the target model gives.

    They are those of plain decoding, or with `use_draft_probs` have the same distribution.
    """
    target, drafter = CachedModel(target_model), CachedModel(draft_model)
    sampler = lk.Sampler(target_model.config.vocab_size, 2, target_model.device)
    seed = sampler.start(TARGET_SLOT, params, prompt)
    tokens, end = list(prompt), len(prompt) + max_new_tokens

    while len(tokens) < end:
        # With the target's history and noise, the drafter agrees with it more often.
        sampler.copy([DRAFT_SLOT], [TARGET_SLOT], seeds=[seed])
        drafts: list[int] = []
        probs: list[torch.Tensor] = []
        for _ in range(min(max_drafts, end - len(tokens) - 1)):
            logits = drafter.logits(tokens + drafts, 1)[0]
            if use_draft_probs:
                probs.append(sampler.probs(logits, [DRAFT_SLOT]))
            drafts += sampler.step(logits, [DRAFT_SLOT]).tokens.tolist()

        result = sampler.verify(
            target.logits(tokens + drafts, len(drafts) + 1),
            torch.tensor([drafts], dtype=torch.int64),
            [TARGET_SLOT],
            draft_probs=torch.stack(probs, dim=1) if probs else None,
        )
        result.check()
        kept = result.tokens[0, : result.counts[0]].tolist()
        yield kept
        if kept[-1] in params.stop_token_ids:
            return
        tokens += kept
        target.rewind(len(tokens) - 1)
        drafter.rewind(len(tokens) - 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The best way to learn a language is")
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--draft-model", default="distilbert/distilgpt2")
    parser.add_argument("--drafts", type=int, default=4, help="tokens to draft for each pass")
    parser.add_argument("--draft-probs", action="store_true", help="accept with min(1, p/q)")
    parser.add_argument("--max-new-tokens", type=int, default=48)
    parser.add_argument("--temperature", type=float, default=0.8)
    parser.add_argument("--seed", type=int)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    target, drafter = (
        AutoModelForCausalLM.from_pretrained(name).to(args.device)
        for name in (args.model, args.draft_model)
    )
    params = lk.SamplingParams(
        temperature=args.temperature,
        top_p=0.95,
        stop_token_ids=[tokenizer.eos_token_id],
        seed=args.seed,
    )
    prompt = tokenizer.encode(args.prompt)
    passes = list(
        speculate(
            target, drafter, prompt, params, args.max_new_tokens, args.drafts, args.draft_probs
        )
    )
    output = [token for kept in passes for token in kept]
    print(tokenizer.decode(prompt + output))
    print(f"{len(output)} tokens in {len(passes)} passes of {args.model}")


if __name__ == "__main__":
    main()
