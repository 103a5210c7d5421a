"""MiniLM for the peers: the weights that Muntin uses by default, without Muntin's code."""

from functools import cache
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer, Truncation

DIMENSIONS = 384
_REPOSITORY = "Xenova/all-MiniLM-L6-v2"


def embed(text: str) -> NDArray[np.float32]:
    tokenizer, model = _load()
    ids = np.array([tokenizer.encode(text).ids], dtype=np.int64)
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    vector = model.run(None, inputs)[0][0].mean(axis=0)
    return np.asarray(vector / np.linalg.norm(vector))


@cache
def _load() -> tuple[Any, Any]:
    tokenizer = Tokenizer.from_file(hf_hub_download(_REPOSITORY, "tokenizer.json"))
    tokenizer.padding, tokenizer.truncation = None, Truncation(256)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    weights = hf_hub_download(_REPOSITORY, "onnx/model_quantized.onnx")
    return tokenizer.compile(), onnxruntime.InferenceSession(weights, options)
