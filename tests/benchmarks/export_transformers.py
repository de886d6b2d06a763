"""Real models for `transformers.py`: `python -m tests.benchmarks.export_transformers FOLDER`.

It needs PyTorch and `transformers`, and downloads the weights from Hugging Face.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download

TOKENS = {0: "batch", 1: "sequence"}


class Wrapper(torch.nn.Module):
    def __init__(self, model, call):
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs):
        return self.call(self.model, *inputs)


def export(path, model, call, feeds, axes, outputs=("y",)):
    torch.onnx.export(
        Wrapper(model, call).eval(),
        tuple(feeds.values()),
        path,
        input_names=list(feeds),
        output_names=list(outputs),
        dynamic_axes=axes,
        opset_version=17,
        dynamo=False,
    )
    np.savez(path.with_suffix(".npz"), **feeds)


def minilm(path):
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)
    mask = np.ones((2, 64), "int64")
    mask[1, 40:] = 0
    ids = np.random.default_rng(0).integers(1000, 9000, (2, 64))
    np.savez(path.with_suffix(".npz"), input_ids=ids, attention_mask=mask, token_type_ids=mask * 0)


def whisper(path):
    def call(model, sound, ids):
        mask = torch.ones_like(ids)
        return model(sound, decoder_input_ids=ids, decoder_attention_mask=mask, use_cache=False)[0]

    model = transformers.WhisperModel.from_pretrained("openai/whisper-tiny")
    feeds = {"sound": torch.randn(1, 80, 3000), "ids": torch.randint(0, 999, (1, 16))}
    export(path, model, call, feeds, {"sound": {0: "batch"}, "ids": TOKENS})


def dinov2(path):
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    feeds = {"image": torch.randn(1, 3, 224, 224)}
    export(path, model, lambda model, image: model(image)[0], feeds, {"image": {0: "batch"}})


def smollm2(path):
    def call(model, ids, mask, *past):
        cache = transformers.DynamicCache(config=model.config)
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        result = model(ids, mask, past_key_values=cache, use_cache=True)
        layers = result.past_key_values.layers
        return result.logits, *(each for layer in layers for each in (layer.keys, layer.values))

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    slots = [f"{kind}{layer}" for layer in range(model.config.num_hidden_layers) for kind in "kv"]
    past = {f"past_{slot}": torch.randn(1, 3, 64, 64) for slot in slots}
    feeds = {"ids": torch.randint(0, 999, (1, 2)), "mask": torch.ones(1, 66, dtype=torch.int64)}
    axes = {"ids": TOKENS, "mask": {0: "batch", 1: "total"}}
    axes |= {name: {0: "batch", 2: "past"} for name in past}
    outputs = ["logits", *(f"present_{slot}" for slot in slots)]
    export(path, model, call, feeds | past, axes, outputs)
    # It is traced with two new tokens, and measured with one.
    np.savez(path.with_suffix(".npz"), **{name: t[:, 1:] for name, t in feeds.items()}, **past)


if __name__ == "__main__":
    torch.manual_seed(0)
    for write in (minilm, whisper, dinov2, smollm2):
        write(Path(sys.argv[1], f"{write.__name__}.onnx"))
