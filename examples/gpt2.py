"""Generate text with a pretrained GPT-2, and fine-tune it for a few steps.

Needs `pip install huggingface_hub "tokenizers>=1"`.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from char_transformer import Transformer, train
from safetensors.numpy import load_file

LAYERS = {"norm1": "ln_1", "norm2": "ln_2", "attention/out": "attn.c_proj"}
LAYERS |= {"up": "mlp.c_fc", "down": "mlp.c_proj"}


def convert_state(weights, depth):
    """Return GPT-2's arrays by their paths in a `Transformer`."""
    arrays = {key.removeprefix("transformer."): value for key, value in weights.items()}
    state = {"tokens/W": arrays["wte.weight"], "positions/W": arrays["wpe.weight"]}
    layers = {"norm": "ln_f"}
    for i in range(depth):
        layers |= {f"blocks/{i}/{path}": f"h.{i}.{gpt2_name}" for path, gpt2_name in LAYERS.items()}
        for name, suffix in ("W", "weight"), ("b", "bias"):
            parts = np.split(arrays[f"h.{i}.attn.c_attn.{suffix}"], 3, axis=-1)
            for role, part in zip(("query", "key", "value"), parts, strict=True):
                state[f"blocks/{i}/attention/{role}/{name}"] = part
    for path, gpt2_name in layers.items():
        weight, bias = ("gamma", "beta") if "ln_" in gpt2_name else ("W", "b")
        state[f"{path}/{weight}"] = arrays[f"{gpt2_name}.weight"]
        state[f"{path}/{bias}"] = arrays[f"{gpt2_name}.bias"]
    return state


def get_model_file(model, name):
    """Return the path of one of a model's files, in a directory or from the Hugging Face Hub."""
    from huggingface_hub import hf_hub_download

    return Path(model, name) if Path(model).is_dir() else Path(hf_hub_download(model, name))


def load_model(name):
    config = json.loads(get_model_file(name, "config.json").read_bytes())
    sizes = [config[key] for key in ("vocab_size", "n_positions", "n_embd", "n_head", "n_layer")]
    model = Transformer(*sizes)
    model.load_state_dict(
        convert_state(load_file(get_model_file(name, "model.safetensors")), config["n_layer"])
    )
    return model


def load_tokenizer(name):
    from tokenizers import Tokenizer

    return Tokenizer.from_file(str(get_model_file(name, "tokenizer.json"))).compile()


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a directory")
    parser.add_argument("--prompt", default="The best way to learn a language is")
    parser.add_argument("--tokens", type=int, default=30, help="tokens to generate")
    parser.add_argument("--temperature", type=float, default=0.8)
    parser.add_argument("--text", type=Path, help="a UTF-8 file to fine-tune on")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--length", type=int, default=64, help="tokens in each training window")
    options = parser.parse_args(argv)
    if not options.prompt:
        parser.error("the prompt must not be empty")
    try:
        text = options.text and options.text.read_text(encoding="utf-8-sig")
    except UnicodeError as error:
        parser.error(f"cannot read {options.text}: {error}. Save it as UTF-8.")

    model = load_model(options.model)
    tokenizer = load_tokenizer(options.model)
    prompt = tokenizer.encode(options.prompt).ids
    np.random.seed(0)
    print(tokenizer.decode(model.generate(prompt, options.tokens, options.temperature)))
    if options.text is None:
        return []
    ids = np.array(tokenizer.encode(text).ids)
    losses = train(model, ids, options.steps, batch_size=2, length=options.length, lr=1e-4)
    print(tokenizer.decode(model.generate(prompt, options.tokens, options.temperature)))
    return losses


if __name__ == "__main__":
    main()
