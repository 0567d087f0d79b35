"""Tokenizers with real chat templates, and small random models, built with no download."""

import copy
import json
import re
from contextlib import suppress
from functools import cache
from importlib.resources import files

from tokenizers import ByteLevelBPETokenizer
from tokenizers.processors import TemplateProcessing
from transformers import PreTrainedTokenizerFast, Qwen3Config, Qwen3ForCausalLM
from trl.chat_template_utils import add_response_schema, qwen3_chat_template

from wordle_rl import game
from wordle_rl.tools import build_tool_call

NO_THINKING = {"enable_thinking": False}
TEMPLATES = {
    path.name.removesuffix(".jinja"): path.read_text(encoding="utf-8")
    for path in sorted((files("trl") / "chat_templates").iterdir(), key=lambda path: path.name)
    # Not TRL's training variants, nor the templates that take only a vision processor's content blocks.
    if path.name.endswith(".jinja") and not re.search("_training|idefics|llava|smolvlm", path.name)
}
SPECIAL_TOKEN_PATTERN = r"<[|｜][\w▁]+[|｜]?>|<\w+\|>|<\w+_of_turn>|\[/?[A-Z_]{4,}\]|\[gMASK\]"  # noqa: RUF001


def build_small_tokenizer(template=qwen3_chat_template, markers=("<|im_start|>", "<|im_end|>")):
    backend = ByteLevelBPETokenizer()
    texts = [qwen3_chat_template, game.RULES, json.dumps(build_tool_call("guess", {"word": "crane"}))]
    backend.train_from_iterator(texts, vocab_size=700, min_frequency=1, show_progress=False)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend._tokenizer, chat_template=template)
    tokenizer.add_special_tokens({"pad_token": "<pad>", "eos_token": markers[1], "extra_special_tokens": [markers[0]]})
    tokenizer.add_tokens(["<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>", "<think>", "</think>"])
    return tokenizer


build_base_tokenizer = cache(build_small_tokenizer)


def build_tokenizer(name="qwen3", adds_bos=False):
    tokenizer = copy.deepcopy(build_base_tokenizer())
    tokenizer.chat_template = TEMPLATES.get(name)
    special_tokens = sorted(set(re.findall(SPECIAL_TOKEN_PATTERN, TEMPLATES.get(name, ""))))
    tokenizer.add_special_tokens({"bos_token": "<bos>", "extra_special_tokens": special_tokens})
    if adds_bos:
        bos = [("<bos>", tokenizer.bos_token_id)]
        tokenizer.backend_tokenizer.post_processor = TemplateProcessing(single="<bos> $A", special_tokens=bos)
    with suppress(ValueError):  # TRL has no parser for some templates
        add_response_schema(tokenizer)
    return tokenizer


def build_model(tokenizer, **settings):
    shape = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_key_value_heads": 1}
    shape |= {"num_hidden_layers": 1, "head_dim": 8}
    return Qwen3ForCausalLM(Qwen3Config(vocab_size=len(tokenizer), **shape | settings))
