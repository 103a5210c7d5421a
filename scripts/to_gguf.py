# /// script
# requires-python = ">=3.11"
# dependencies = ["gguf", "huggingface-hub", "numpy"]
# ///
"""Converts a SmolLM2 model for llama.cpp, whose own converter needs torch. Usage: to_gguf.py REPOSITORY OUTPUT"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

EIGHT_BIT = gguf.GGMLQuantizationType.Q8_0


def download(repository: str, name: str) -> bytes:
    return Path(hf_hub_download(repository, name)).read_bytes()


def add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def add_tokenizer(writer: gguf.GGUFWriter, config: dict[str, Any], tokenizer: dict[str, Any]) -> None:
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def tensors(safetensors: bytes) -> Iterator[tuple[str, np.ndarray]]:
    start = 8 + int.from_bytes(safetensors[:8], "little")
    for name, entry in json.loads(safetensors[8:start]).items():
        if name == "__metadata__":
            continue
        if entry["dtype"] != "BF16":
            sys.exit(f"{name} is {entry['dtype']}; only BF16 weights can be converted")
        first, last = entry["data_offsets"]
        halves = np.frombuffer(safetensors[start + first : start + last], "<u2")
        yield name, (halves.astype("<u4") << 16).view("<f4").reshape(entry["shape"])  # A bfloat16 is half a float32.


def add_weights(writer: gguf.GGUFWriter, config: dict[str, Any], safetensors: bytes) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in tensors(safetensors):
        if "q_proj" in name or "k_proj" in name:  # llama.cpp interleaves the two halves of each rotary head.
            heads = config["num_attention_heads" if "q_proj" in name else "num_key_value_heads"]
            tensor = tensor.reshape(heads, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        known_as = names.get_name(name, try_suffixes=(".weight",))
        if tensor.ndim == 1:
            writer.add_tensor(known_as, tensor)
        else:
            writer.add_tensor(known_as, gguf.quants.quantize(tensor, EIGHT_BIT), raw_dtype=EIGHT_BIT)


def convert(repository: str, output: str) -> None:
    config = json.loads(download(repository, "config.json"))
    writer = gguf.GGUFWriter(output, "llama")
    writer.add_name(repository)
    add_shape(writer, config)
    add_tokenizer(writer, config, json.loads(download(repository, "tokenizer.json")))
    add_weights(writer, config, download(repository, "model.safetensors"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    convert(*sys.argv[1:])
