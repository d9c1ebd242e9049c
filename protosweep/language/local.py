"""An LLM in this process, through transformers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from protosweep.language.chat import chat_ids, load_tokenizer
from protosweep.language.requests import Reply, Request
from protosweep.system.devices import device_for_held_gpu
from protosweep.system.hub import NO_CODE_FROM_THE_HUB


class TransformersEngine:
    """Batched sampling in which each request has its own seed, and leaves the batch when it ends."""

    def __init__(self, folder: Path, holds_gpu: bool, batch_size: int = 64, dtype: str | None = None) -> None:
        import transformers

        transformers.logging.disable_progress_bar()
        device = device_for_held_gpu() if holds_gpu else "cpu"
        usual = "bfloat16" if device == "cuda" else "float32"
        self.batch_size = batch_size
        self.tokenizer = load_tokenizer(folder)
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        self.model: Any = transformers.AutoModelForCausalLM.from_pretrained(
            folder, **NO_CODE_FROM_THE_HUB, dtype=dtype or usual
        )
        self.model.to(device).eval()
        ends = self.model.generation_config.eos_token_id
        self.ends = {self.tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}

    def generate(self, requests: Sequence[Request]) -> list[Reply]:
        starts = range(0, len(requests), self.batch_size)
        return [reply for start in starts for reply in self._batch(requests[start : start + self.batch_size])]

    def close(self) -> None:
        import torch

        self.model = None
        if torch.cuda.is_initialized():
            torch.cuda.empty_cache()

    def _batch(self, requests: Sequence[Request]) -> list[Reply]:
        import torch

        prompts = [chat_ids(self.tokenizer, request) for request in requests]
        # Samples for one subject share their prompt, which is read once.
        different = list(dict.fromkeys(map(tuple, prompts)))
        rows = [different.index(tuple(prompt)) for prompt in prompts]
        padded = self.tokenizer.pad({"input_ids": list(map(list, different))}, return_tensors="pt").to(
            self.model.device
        )
        ids, mask, cache = padded["input_ids"], padded["attention_mask"], None
        generators = [torch.Generator(ids.device).manual_seed(request.seed) for request in requests]
        tokens: list[list[int]] = [[] for _ in requests]
        replies: dict[int, Reply] = {}
        row_of = dict(enumerate(rows))
        with torch.inference_mode():
            while row_of:
                positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
                output = self.model(ids, mask, positions, cache=cache, use_cache=True, logits_to_keep=1)
                for index, row in row_of.items():
                    request = requests[index]
                    cumulative = (output.logits[row, -1].float() / request.temperature).softmax(0).cumsum(0)
                    draw = torch.rand(1, generator=generators[index], device=ids.device) * cumulative[-1]
                    tokens[index].append(int(torch.searchsorted(cumulative, draw)))
                    if reply := self._finished(request, len(prompts[index]), tokens[index]):
                        replies[index] = reply
                running = [index for index in row_of if index not in replies]
                rows, cache = [row_of[index] for index in running], output.cache
                if rows != list(range(len(mask))):
                    cache.batch_select_indices(torch.tensor(rows, dtype=torch.long, device=ids.device))
                row_of = {index: row for row, index in enumerate(running)}
                ids = torch.tensor([tokens[index][-1:] for index in running], device=ids.device)
                mask = torch.nn.functional.pad(mask[rows], (0, 1), value=1)
        return [replies[index] for index in range(len(requests))]

    def _finished(self, request: Request, prompt_tokens: int, tokens: list[int]) -> Reply | None:
        ended = tokens[-1] in self.ends or (request.one_sentence and "." in self.tokenizer.decode(tokens[-1:]))
        if not ended and len(tokens) < request.max_tokens:
            return None
        text = self.tokenizer.decode(tokens, skip_special_tokens=True)
        return Reply(text.partition(".")[0] if request.one_sentence else text, not ended, prompt_tokens, len(tokens))
