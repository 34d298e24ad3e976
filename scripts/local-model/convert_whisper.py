"""Repacks Whisper from safetensors for whisper.cpp: convert_whisper.py FOLDER OUTPUT"""

from __future__ import annotations

import json
import struct
import sys
from pathlib import Path

MAGIC = 0x67676D6C
SIZES = [
    *(
        "vocab_size",
        "max_source_positions",
        "d_model",
        "encoder_attention_heads",
        "encoder_layers",
    ),
    *(
        "max_target_positions",
        "d_model",
        "decoder_attention_heads",
        "decoder_layers",
        "num_mel_bins",
    ),
]
# In this order, since one name can be a part of another.
RENAMES = {
    "model.": "",
    "layers": "blocks",
    "self_attn_layer_norm": "attn_ln",
    "encoder_attn_layer_norm": "cross_attn_ln",
    "final_layer_norm": "mlp_ln",
    "encoder.layer_norm": "encoder.ln_post",
    "decoder.layer_norm": "decoder.ln",
    "self_attn": "attn",
    "encoder_attn": "cross_attn",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "out",
    "fc1": "mlp.0",
    "fc2": "mlp.2",
    "embed_positions.weight": "positional_embedding",
    "embed_tokens": "token_embedding",
}


def integers(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}i", *values)


def token_bytes(token: str) -> bytes:
    """The vocabulary writes each byte that is not printable as a letter from U+0100 on."""
    hidden = [*range(33), *range(127, 161), 173]
    return bytes(
        ord(letter) if ord(letter) < 256 else hidden[ord(letter) - 256]
        for letter in token
    )


def tensor(name: str, shape: list[int], data: bytes) -> bytes:
    for old, new in RENAMES.items():
        name = name.replace(old, new)
    is_half = len(shape) > 1 and "positional" not in name
    if is_half:
        data = struct.pack(f"<{len(data) // 4}e", *memoryview(data).cast("f"))
    elif ".conv" in name:
        shape = [*shape, 1]
    return (
        integers(len(shape), len(name), is_half, *reversed(shape))
        + name.encode()
        + data
    )


def main(folder: Path, output: Path) -> None:
    config, audio, vocabulary = (
        json.loads((folder / f"{name}.json").read_bytes())
        for name in ("config", "preprocessor_config", "vocab")
    )
    weights = (folder / "model.safetensors").read_bytes()
    start = 8 + int.from_bytes(weights[:8], "little")
    with output.open("wb") as file:
        file.write(integers(MAGIC, *(config[size] for size in SIZES), 1))
        filters = audio["mel_filters"]
        file.write(integers(len(filters), len(filters[0])))
        file.writelines(struct.pack(f"<{len(row)}f", *row) for row in filters)
        file.write(integers(len(vocabulary)))
        for token in map(token_bytes, sorted(vocabulary, key=vocabulary.get)):
            file.write(integers(len(token)) + token)
        for name, place in json.loads(weights[8:start]).items():
            if name.startswith("model."):
                first, end = place["data_offsets"]
                file.write(
                    tensor(name, place["shape"], weights[start + first : start + end])
                )


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
