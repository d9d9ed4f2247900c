"""SmolLM2 as a GGUF file. llama.cpp's converter needs PyTorch, and conda-forge leaves it out."""

import json
from pathlib import Path

import gguf
import numpy as np
from gguf.utility import SafetensorsLocal
from huggingface_hub import snapshot_download

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
_TYPE = gguf.GGMLQuantizationType
# Each setting of the model, with the method of `GGUFWriter` that records it.
_SETTINGS = {
    "num_hidden_layers": "add_block_count",
    "max_position_embeddings": "add_context_length",
    "hidden_size": "add_embedding_length",
    "intermediate_size": "add_feed_forward_length",
    "num_attention_heads": "add_head_count",
    "num_key_value_heads": "add_head_count_kv",
    "rms_norm_eps": "add_layer_norm_rms_eps",
    "rope_theta": "add_rope_freq_base",
}


def prepare(target: Path) -> Path:
    """Download the model and convert it, unless `target` is there already."""
    if not target.exists():
        wanted = ["config.json", "tokenizer*.json", "model.safetensors"]
        source = Path(snapshot_download(MODEL, allow_patterns=wanted))
        # An interrupted conversion must not pass for a whole one.
        _convert(source, partial := target.with_suffix(".partial"))
        partial.rename(target)
    return target


def _convert(source: Path, target: Path) -> None:
    settings = json.loads((source / "config.json").read_text())
    writer = gguf.GGUFWriter(target, gguf.MODEL_ARCH_NAMES[gguf.MODEL_ARCH.LLAMA])
    for key, method in _SETTINGS.items():
        getattr(writer, method)(settings[key])
    _add_tokenizer(writer, source)
    _add_tensors(writer, source, settings)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer: gguf.GGUFWriter, source: Path) -> None:
    vocabulary = gguf.BpeVocab(source)
    added = json.loads((source / "tokenizer.json").read_text())["added_tokens"]
    controls = {token["id"]: gguf.TokenType.CONTROL for token in added}
    texts, _, kinds = zip(*vocabulary.all_tokens(), strict=True)
    writer.add_tokenizer_model(vocabulary.tokenizer_model)
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(texts)
    writer.add_token_types([controls.get(number, kind) for number, kind in enumerate(kinds)])
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer, quiet=True)


def _add_tensors(writer: gguf.GGUFWriter, source: Path, settings: dict[str, int]) -> None:
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, settings["num_hidden_layers"])
    head_size = settings["hidden_size"] // settings["num_attention_heads"]
    with SafetensorsLocal(source / "model.safetensors") as tensors:
        for name, tensor in tensors.items():
            values = gguf.dequantize(tensor.mmap_bytes(), _TYPE[tensor.dtype]).reshape(tensor.shape)
            if name.endswith(("q_proj.weight", "k_proj.weight")):
                values = values[_rotary_order(len(values), head_size)]
            kind = _TYPE.Q8_0 if values.ndim == 2 else _TYPE.F32
            renamed = names[name.removesuffix(".weight")] + ".weight"
            writer.add_tensor(renamed, gguf.quantize(values, kind), raw_dtype=kind)


def _rotary_order(rows: int, head_size: int) -> np.ndarray:
    """Return the rows as llama.cpp wants them: each beside the one that it is rotated with.

    Transformers rotates a row with the one that is half a head further on.
    """
    head, place = np.divmod(np.arange(rows), head_size)
    return head * head_size + place // 2 + place % 2 * (head_size // 2)
