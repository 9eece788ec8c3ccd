"""Turn SmolLM2's published weights into the GGUF file that llama.cpp loads.

conda-forge's llama.cpp has no converter, and the official one needs PyTorch.

    python convert.py WEIGHTS_FOLDER MODEL.gguf
"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np

QUANTIZATION = gguf.GGMLQuantizationType.Q8_0


def write_shape(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def write_vocabulary(writer, folder):
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    numbers = tokenizer["model"]["vocab"]
    tokens = sorted(numbers, key=numbers.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_add_bos_token(False)
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)


def read_tensors(path):
    """Each bfloat16 tensor of a safetensors file, as float32."""
    raw = np.memmap(path, mode="r")
    data_start = 8 + int(raw[:8].view("<u8")[0])
    header = json.loads(bytes(raw[8:data_start]))
    header.pop("__metadata__", None)
    for name, entry in header.items():
        start, end = (data_start + offset for offset in entry["data_offsets"])
        upper_halves = np.array(raw[start:end]).view("<u2")
        yield name, (upper_halves.astype("<u4") << 16).view("<f4").reshape(entry["shape"])


def write_tensors(writer, folder, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotary = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for source, tensor in read_tensors(folder / "model.safetensors"):
        if heads := rotary.get(source.split(".")[-2]):
            # llama.cpp interleaves the two halves of each head.
            halves = tensor.reshape(heads, 2, -1, tensor.shape[1])
            tensor = halves.swapaxes(1, 2).reshape(tensor.shape)
        name = names.get_name(source, try_suffixes=(".weight",))
        if tensor.ndim == 1:
            writer.add_tensor(name, tensor)
        else:
            writer.add_tensor(name, gguf.quantize(tensor, QUANTIZATION), raw_dtype=QUANTIZATION)


def convert(folder, target):
    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(target, "llama")
    write_shape(writer, config)
    write_vocabulary(writer, folder)
    write_tensors(writer, folder, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    convert(*map(Path, sys.argv[1:]))
