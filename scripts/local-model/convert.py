"""Repacks SmolLM2 from safetensors as GGUF: convert.py FOLDER OUTPUT

llama.cpp's own converter needs PyTorch. For this one model it is enough to move
bytes, which the standard library can do.
"""

from __future__ import annotations

import json
import struct
import sys
from pathlib import Path
from typing import Any, NamedTuple

ALIGNMENT = 32
# GGUF's numbers for the types of settings, tensors and tokens.
UINT32, INT32, FLOAT32, BOOL, STRING, ARRAY = 4, 5, 6, 7, 8, 9
TENSOR_F32 = 0
NORMAL_TOKEN, CONTROL_TOKEN = 1, 3

RENAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}


class Tensor(NamedTuple):
    name: str
    shape: list[int]
    data: bytes


def string(text: str) -> bytes:
    encoded = text.encode()
    return struct.pack("<Q", len(encoded)) + encoded


def padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % ALIGNMENT)


def typed(value: object) -> bytes:
    if isinstance(value, bool):
        return struct.pack("<I?", BOOL, value)
    if isinstance(value, int):
        return struct.pack("<II", UINT32, value)
    if isinstance(value, float):
        return struct.pack("<If", FLOAT32, value)
    if isinstance(value, str):
        return struct.pack("<I", STRING) + string(value)
    if not isinstance(value, list):
        raise TypeError(f"GGUF has no type for {value!r}")
    if isinstance(value[0], int):
        return struct.pack(f"<IIQ{len(value)}i", ARRAY, INT32, len(value), *value)
    return struct.pack("<IIQ", ARRAY, STRING, len(value)) + b"".join(map(string, value))


def settings(config: dict[str, Any], tokenizer: dict[str, Any]) -> dict[str, object]:
    ids = tokenizer["model"]["vocab"]
    tokens = [""] * len(ids)
    for token, index in ids.items():
        tokens[index] = token
    kinds = [NORMAL_TOKEN] * len(ids)
    for added in tokenizer["added_tokens"]:
        kinds[added["id"]] = CONTROL_TOKEN
    return {
        "general.architecture": "llama",
        "llama.block_count": config["num_hidden_layers"],
        "llama.context_length": config["max_position_embeddings"],
        "llama.embedding_length": config["hidden_size"],
        "llama.feed_forward_length": config["intermediate_size"],
        "llama.attention.head_count": config["num_attention_heads"],
        "llama.attention.head_count_kv": config["num_key_value_heads"],
        "llama.attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "llama.rope.freq_base": float(config["rope_theta"]),
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": kinds,
        "tokenizer.ggml.merges": tokenizer["model"]["merges"],
        "tokenizer.ggml.bos_token_id": config["bos_token_id"],
        "tokenizer.ggml.eos_token_id": config["eos_token_id"],
        "tokenizer.ggml.add_bos_token": False,
    }


def interleave(data: bytes, rows: int, head_rows: int) -> bytes:
    """Transformers rotates a head's two halves, and llama.cpp its adjacent rows."""
    width, half = len(data) // rows, head_rows // 2
    order = (
        head + row + side
        for head in range(0, rows, head_rows)
        for row in range(half)
        for side in (0, half)
    )
    return b"".join(data[row * width : (row + 1) * width] for row in order)


def widen(data: bytes) -> bytes:
    """A bfloat16 is the upper half of a float32, which is faster in portable builds."""
    wide = bytearray(2 * len(data))
    wide[2::4], wide[3::4] = data[0::2], data[1::2]
    return bytes(wide)


def read_tensors(path: Path, head_rows: int) -> list[Tensor]:
    with path.open("rb") as file:
        index = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        weights = file.read()
    index.pop("__metadata__", None)
    tensors = []
    for name, entry in index.items():
        if entry["dtype"] != "BF16":
            sys.exit(f"{name} is {entry['dtype']}, and only BF16 can be repacked")
        for old, new in RENAMES.items():
            name = name.replace(old, new)
        shape, data = entry["shape"], weights[slice(*entry["data_offsets"])]
        if name.endswith(("attn_q.weight", "attn_k.weight")):
            data = interleave(data, shape[0], head_rows)
        tensors.append(Tensor(name, shape, widen(data)))
    return tensors


def write(path: Path, values: dict[str, object], tensors: list[Tensor]) -> None:
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(values))
    header += b"".join(string(key) + typed(value) for key, value in values.items())
    offset = 0
    for name, shape, data in tensors:
        layout = f"<I{len(shape)}QIQ"
        header += string(name)
        header += struct.pack(layout, len(shape), *reversed(shape), TENSOR_F32, offset)
        offset += len(padded(data))
    with path.open("wb") as file:
        file.write(padded(header))
        file.writelines(padded(tensor.data) for tensor in tensors)


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit("usage: convert.py FOLDER OUTPUT")
    folder, output = map(Path, sys.argv[1:])
    config = json.loads((folder / "config.json").read_bytes())
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    head_rows = config["hidden_size"] // config["num_attention_heads"]
    tensors = read_tensors(folder / "model.safetensors", head_rows)
    write(output, settings(config, tokenizer), tensors)


if __name__ == "__main__":
    main()
