"""Runs a Llama checkpoint with the kernels of llama.tk, and streams its text.

python llama.py HuggingFaceTB/SmolLM2-135M-Instruct "Once upon a time"    a model's name or folder
python llama.py HuggingFaceTB/SmolLM2-135M-Instruct --chat "Who are you?"
python llama.py --random 8b --length 1024 --batch 16                      times a shape

It needs torch, safetensors, tokenizers and huggingface_hub.
"""

import argparse
import json
import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import tkc
import torch
from torch import Tensor

kernels = tkc.load(Path(__file__).with_suffix(".tk"))

Config = dict[str, Any]  # as in a checkpoint's config.json
SIZES = ("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads",
         "num_key_value_heads", "vocab_size")  # fmt: skip
SHAPES = {"1b": "16,2048,8192,32,8,128256", "8b": "32,4096,14336,32,8,128256"}
MATRICES = {"wq": "self_attn.q", "wk": "self_attn.k", "wv": "self_attn.v", "wo": "self_attn.o",
            "gate": "mlp.gate", "up": "mlp.up", "down": "mlp.down"}  # fmt: skip


def read_json(file: Path) -> Config:
    """Most of a checkpoint's files are optional."""
    return json.loads(file.read_text("utf-8")) if file.exists() else {}


def head_size(config: Config) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def frequencies(config: Config) -> Tensor:
    """Of each element of a head. Llama 3.1 and later slow the low ones down."""
    rope = {"rope_theta": config.get("rope_theta", 1e4)}
    rope |= config.get("rope_parameters") or config.get("rope_scaling") or {}
    size, kind = head_size(config), rope.get("rope_type", rope.get("type", "default"))
    frequency = rope["rope_theta"] ** (-torch.arange(0, size, 2) / size)
    if kind == "llama3":
        turns = frequency * rope["original_max_position_embeddings"] / (2 * math.pi)
        low, high = rope["low_freq_factor"], rope["high_freq_factor"]
        kept = ((turns - low) / (high - low)).clamp(0, 1)
        frequency *= kept + (1 - kept) / rope["factor"]
    elif kind != "default":
        raise SystemExit(f"this sample has no rotary scaling of the kind {kind!r}")
    return frequency.repeat(2)


def load_weights(folder: Path, config: Config, dtype: torch.dtype) -> dict[str, Tensor]:
    """Stacked by layer, under the names of the kernel's parameters."""
    from safetensors.torch import load_file

    stored = {k: v for file in folder.glob("*.safetensors") for k, v in load_file(file).items()}
    if not stored:
        raise SystemExit(f"{folder} has no .safetensors file")
    kind = config.get("model_type"), config.get("hidden_act", "silu")
    if kind != ("llama", "silu") or "quantization_config" in config:
        raise SystemExit(f"{folder} is not a plain Llama, with SiLU and unquantised weights")
    if any(name.endswith(".bias") for name in stored):
        raise SystemExit(f"{folder} has biases, and this sample adds none")

    def stack(name: str) -> Tensor:
        layers = range(config["num_hidden_layers"])
        return torch.stack([stored[f"model.layers.{at}.{name}.weight"] for at in layers])

    weights = {name: stack(f"{matrix}_proj") for name, matrix in MATRICES.items()}
    weights["gains"] = torch.stack([stack("input_layernorm"), stack("post_attention_layernorm")], 1)
    weights["last_gain"] = stored["model.norm.weight"]
    weights["embedding"] = stored["model.embed_tokens.weight"]
    weights = {name: it.to(torch.get_default_device(), dtype) for name, it in weights.items()}
    head = stored.get("lm_head.weight", weights["embedding"])
    return weights | {"head": head.to(weights["embedding"])}


def random_weights(config: Config, dtype: torch.dtype) -> dict[str, Tensor]:
    layers, width, hidden, heads, groups, words = (config[name] for name in SIZES)
    queries, keys = heads * head_size(config), groups * head_size(config)
    shapes = {
        "wq": (layers, queries, width),
        "wk": (layers, keys, width),
        "wv": (layers, keys, width),
        "wo": (layers, width, queries),
        "gate": (layers, hidden, width),
        "up": (layers, hidden, width),
        "down": (layers, width, hidden),
        "embedding": (words, width),
        "head": (words, width),
    }
    weights = {name: torch.empty(it, dtype=dtype).normal_(0, 0.02) for name, it in shapes.items()}
    gains = {"gains": (layers, 2, width), "last_gain": (width,)}
    return weights | {name: torch.ones(it, dtype=dtype) for name, it in gains.items()}


class Llama:
    """Weights, and a cache for `batch` sequences of up to `room` tokens."""

    def __init__(self, config: Config, weights: dict[str, Tensor], batch: int, room: int) -> None:
        (layers, rows, _), size = weights["wk"].shape, head_size(config)
        shape = layers, batch, rows // size, room, size
        keys, values = (weights["head"].new_zeros(shape) for _ in range(2))
        self.start = torch.zeros((), dtype=torch.int32)  # on the device, for a CUDA graph's sake
        self.arguments: dict[str, Any] = {**weights, "keys": keys, "values": values}
        self.arguments |= {"frequency": frequencies(config), "eps": config["rms_norm_eps"]}

    def __call__(self, tokens: Tensor) -> Tensor:
        """Takes in more tokens, and gives the logits of the next."""
        logits: Tensor = kernels.llama(tokens, self.start, **self.arguments)
        self.start += tokens.shape[1]
        return logits

    def decoder(self, token: Tensor) -> Callable[[], Tensor]:
        """A step that reads `token` each time. On a GPU it is a CUDA graph."""
        if not token.is_cuda:
            return lambda: self(token)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            logits = self(token)

        def replay() -> Tensor:
            graph.replay()
            return logits

        return replay


def generate(model: Llama, prompt: Tensor, options: argparse.Namespace) -> Iterator[int]:
    def draw(logits: Tensor, step: int, **token: Tensor) -> Tensor:
        settings = options.temperature, options.top_p, options.seed << 32 | step
        drawn: Tensor = kernels.sample(logits, *settings, K=options.top_k, **token)
        return drawn

    token = draw(model(prompt), 0)
    yield int(token)
    decode = model.decoder(token)
    for step in range(1, options.tokens):
        yield int(draw(decode(), step, token=token))


def as_chat(folder: Path, prompt: str) -> str:
    """The prompt as a user's turn, in the checkpoint's own template."""
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    settings, file = read_json(folder / "tokenizer_config.json"), folder / "chat_template.jinja"
    template = file.read_text("utf-8") if file.exists() else settings.get("chat_template")
    if not isinstance(template, str):
        raise SystemExit(f"--chat needs a checkpoint with one chat template, unlike {folder}")
    # A special token is its text, or a table that holds it.
    tokens = {name: settings.get(name) or "" for name in ("bos_token", "eos_token")}
    tokens = {name: it if isinstance(it, str) else it["content"] for name, it in tokens.items()}
    environment = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
    turns = [{"role": "user", "content": prompt}]
    return environment.from_string(template).render(
        tokens, messages=turns, add_generation_prompt=True
    )


def end_tokens(folder: Path) -> list[int]:
    """A chat model may name the end of a turn only among its settings for generation."""
    settings = read_json(folder / "config.json") | read_json(folder / "generation_config.json")
    ends = settings.get("eos_token_id")
    return [ends] if isinstance(ends, int) else ends or []


def write_text(options: argparse.Namespace, dtype: torch.dtype) -> None:
    from huggingface_hub import snapshot_download
    from tokenizers import Tokenizer
    from tokenizers.decoders import DecodeStream

    folder = Path(options.model)
    if not folder.is_dir():
        wanted = ["*.json", "*.jinja", "*.safetensors"]
        folder = Path(snapshot_download(options.model, allow_patterns=wanted))
    for name in ("config.json", "tokenizer.json"):
        if not (folder / name).exists():
            raise SystemExit(f"{folder} has no {name}")
    config = read_json(folder / "config.json")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    text = as_chat(folder, options.prompt) if options.chat else options.prompt
    ids = tokenizer.encode(text, add_special_tokens=not options.chat).ids  # a template has its own
    if not ids:
        raise SystemExit("the prompt has no tokens")
    prompt, stream = torch.tensor([ids]), DecodeStream(ids, skip_special_tokens=True)
    model = Llama(config, load_weights(folder, config, dtype), 1, prompt.numel() + options.tokens)
    ends = end_tokens(folder)

    print("" if options.chat else options.prompt, end="", flush=True)
    times = [time.perf_counter()]
    for token in generate(model, prompt, options):
        times.append(time.perf_counter())
        if token in ends:
            break
        print(stream.step(tokenizer, token) or "", end="", flush=True)
    # The second token waits for the decoding step to be compiled.
    rate = f", then {(len(times) - 3) / (times[-1] - times[2]):.1f} a second" if times[3:] else ""
    print(f"\n[the first token took {times[1] - times[0]:.2f} s{rate}]")


def time_shape(options: argparse.Namespace, dtype: torch.dtype) -> None:
    sizes = map(int, SHAPES.get(options.random, options.random).split(","))
    config = dict(zip(SIZES, sizes, strict=True), rms_norm_eps=1e-5)
    model = Llama(config, random_weights(config, dtype), options.batch, options.length)
    tokens = torch.randint(config["vocab_size"], (options.batch, options.length))

    def seconds(step: Callable[[], Tensor], start: int) -> float:
        model.start.fill_(start).item()
        began = time.perf_counter()
        step()[0, 0].item()
        return time.perf_counter() - began

    first, prefill = (seconds(lambda: model(tokens[:, 1:]), 0) for _ in range(2))
    decode = model.decoder(tokens[:, :1].contiguous())
    step = sorted(seconds(decode, options.length - 1) for _ in range(21))[10]
    print(f"the first token takes {first:.2f} s, and {1e3 * prefill:.1f} ms once it is compiled")
    print(f"a decoding step takes {1e3 * step:.2f} ms: {options.batch / step:.0f} tokens a second")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("model", nargs="?", help="a name on the Hugging Face hub, or a folder")
    add("prompt", nargs="?", default="Once upon a time")
    add("--chat", action="store_true", help="answer the prompt, and do not continue it")
    add("--tokens", type=int, default=128, help="the most to write")
    add("--temperature", type=float, default=0.7)
    add("--top-k", type=int, default=50, help="1 always takes the likeliest token")
    add("--top-p", type=float, default=0.9)
    add("--seed", type=int, default=0)
    add("--random", metavar="SHAPE", help="1b, 8b, or layers,width,hidden,heads,groups,vocabulary")
    add("--batch", type=int, default=1, help="for --random")
    add("--length", type=int, default=1024, help="for --random")
    options = parser.parse_intermixed_args()
    if bool(options.model) == bool(options.random):
        parser.error("give either a model or --random")
    if not (options.temperature > 0 and options.top_k > 0 and options.top_p > 0):
        parser.error("--temperature, --top-k and --top-p must be positive")
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    (time_shape if options.random else write_text)(options, torch.bfloat16)


if __name__ == "__main__":
    main()
