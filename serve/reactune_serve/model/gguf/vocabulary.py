"""Writes a tokenizer into a GGUF file."""

import json
from collections.abc import Iterator
from typing import Any

from gguf import GGUFWriter, TokenType
from transformers.convert_slow_tokenizer import bytes_to_unicode

from reactune_serve.base.json_values import Json
from reactune_serve.model.gguf.bytewise import spell_bytes
from reactune_serve.model.gguf.support import splitter_name
from reactune_serve.model.templates import stop_tokens

_BYTE_LETTERS = bytes_to_unicode()
"""A byte-level tokenizer writes each byte as one of these printable characters."""
_BYTEWISE_LETTERS = {
    ord(letter): "".join(_BYTE_LETTERS[part] for part in chr(byte).encode())
    for byte, letter in _BYTE_LETTERS.items()
}


def add_vocabulary(writer: GGUFWriter, model: Any, tokenizer: Any, *, bytewise: bool) -> None:
    """Add the tokens, merges and chat template. `bytewise.py` explains that option."""
    description = json.loads(tokenizer.backend_tokenizer.to_str())
    # A model may have more outputs than its tokenizer has tokens.
    size = model.get_input_embeddings().weight.shape[0]
    tokens = [f"[PAD{number}]" for number in range(size)]
    types = [TokenType.UNUSED] * size
    for number, text, kind in _read_tokens(description, bytewise):
        if number < size:
            tokens[number], types[number] = text, kind
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(str(splitter_name(description)))
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    writer.add_token_merges([" ".join(pair) for pair in description["model"]["merges"]])
    _add_special_tokens(writer, model, tokenizer)
    if tokenizer.chat_template:
        writer.add_chat_template(tokenizer.chat_template)


def _read_tokens(description: Json, bytewise: bool) -> Iterator[tuple[int, str, TokenType]]:
    for text, number in description["model"]["vocab"].items():
        yield number, text.translate(_BYTEWISE_LETTERS) if bytewise else text, TokenType.NORMAL
    for added in description["added_tokens"]:
        text = spell_bytes(added["content"]) if bytewise else added["content"]
        # llama.cpp leaves a control token out of a reply's text, as transformers does.
        yield added["id"], text, TokenType.CONTROL if added["special"] else TokenType.USER_DEFINED


def _add_special_tokens(writer: GGUFWriter, model: Any, tokenizer: Any) -> None:
    stops = stop_tokens(tokenizer, model.generation_config)
    ordered = sorted(stops, key=lambda token: (token != tokenizer.eos_token_id, token))
    # The format has three places for a token that ends a reply.
    places = (writer.add_eos_token_id, writer.add_eot_token_id, writer.add_eom_token_id)
    for add, token in zip(places, ordered, strict=False):
        add(token)
    # Without one, llama.cpp takes an ordinary token for the start token.
    start = tokenizer.bos_token_id
    writer.add_bos_token_id(ordered[0] if start is None else start)
    writer.add_add_bos_token(False)  # The chat template writes it.
