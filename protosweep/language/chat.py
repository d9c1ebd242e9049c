"""A request as the tokens that a local model continues."""

from pathlib import Path
from typing import Any

from protosweep.errors import InputError
from protosweep.language.requests import Request


def load_tokenizer(folder: Path) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False, padding_side="left")
    if not tokenizer.chat_template:
        raise InputError(f"the LLM {folder} has no chat template: use an instruction-tuned model")
    return tokenizer


def chat_ids(tokenizer: Any, request: Request) -> list[int]:
    """A reasoning model is asked not to think: its thoughts would use up the reply's tokens."""
    chat = [{"role": "user", "content": request.prompt}]
    text = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True, enable_thinking=False)
    if text.rstrip().endswith("<think>"):
        text += "\n</think>\n\n"
    return tokenizer(text + request.prefill, add_special_tokens=False)["input_ids"]
