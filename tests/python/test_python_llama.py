"""The Llama sample gives Transformers' logits, from a checkpoint that Transformers saved."""

import json
import sys

import numpy as np
import pytest
import torch
from harness import ROOT
from python_support import run_python
from tokenizers import Tokenizer, models, pre_tokenizers
from torch.testing import assert_close
from transformers import LlamaConfig, LlamaForCausalLM

SAMPLE = ROOT / "samples/llama"
sys.path.append(str(SAMPLE))
import llama  # noqa: E402

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
TOKENS = torch.tensor([[3, 17, 5, 5, 30, 11], [9, 0, 21, 2, 2, 14]])
ROPE = {
    "rope_type": "llama3",
    "rope_theta": 100.0,
    "factor": 4.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}


@pytest.fixture(scope="module")
def theirs():
    torch.manual_seed(0)
    sizes = dict(zip(llama.SIZES, [2, 32, 48, 4, 2, 40], strict=True))
    config = LlamaConfig(**sizes, rope_parameters=ROPE, initializer_range=0.3, eos_token_id=None)
    model = LlamaForCausalLM(config).requires_grad_(False)
    for name, gain in model.named_parameters():
        if "norm" in name:
            gain.uniform_(0.5, 1.5)
    return model


@pytest.fixture(scope="module")
def folder(theirs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    theirs.save_pretrained(folder)
    tokenizer = Tokenizer(models.WordLevel({f"w{i}": i for i in range(40)}))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def load(folder):
    config = json.loads((folder / "config.json").read_text())
    return llama.Llama(config, llama.load_weights(folder, config, torch.float32), 2, 8)


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_prompt_and_steps(theirs, folder, place):
    with torch.device(place):
        ours, token = load(folder), torch.zeros(2, 1, dtype=torch.long)
    logits = [ours(TOKENS[:, :4].to(place)).cpu()]
    decode = ours.decoder(token)
    for at in [4, 5]:
        token.copy_(TOKENS[:, at, None])
        logits.append(decode().cpu())
    assert_close(torch.stack(logits, 1), theirs(TOKENS).logits[:, 3:], rtol=1e-4, atol=1e-4)


def test_generated_code_continues_a_prompt(theirs, folder, shim):
    ours = load(folder)
    ours(TOKENS[:, :4])
    arguments = ours.arguments | {"tokens": TOKENS[:, 4:], "start": ours.start}
    words = [f"eps={arguments.pop('eps')}"]
    for name, tensor in arguments.items():
        np.save(shim.tkc.folder / name, tensor.numpy())
        words.append(f"{name}={name}.npy")
    shim.run(SAMPLE / "llama.tk", "-k", "llama", *words, "-o", "out")
    logits = torch.tensor(np.load(shim.tkc.folder / "out/logits.npy"))
    assert_close(logits, theirs(TOKENS).logits[:, -1], rtol=1e-4, atol=1e-4)


def test_draws_follow_the_kept_probabilities():
    logits = torch.tensor([0.05, 0.4, 0.15, 0.3, 0.1]).log().expand(4000, 5)
    for top_k, mass, expected in [(2, 1, [0, 4, 0, 3, 0]), (5, 0.8, [0, 4, 1.5, 3, 0])]:
        shares = llama.kernels.sample(logits, 1, mass, 7, K=top_k).flatten().bincount(minlength=5)
        assert_close(shares / 4000, torch.tensor(expected) / sum(expected), rtol=0.1, atol=0)


def test_command_streams_text(theirs, folder):
    printed = run_python(SAMPLE / "llama.py", folder, "w3 w17 w5", "--top-k=1", "--tokens=4")
    greedy = theirs.generate(TOKENS[:1, :3], max_new_tokens=4, do_sample=False)[0]
    assert printed.splitlines()[0] == " ".join(f"w{it}" for it in greedy)
    assert "a second" in printed


@pytest.mark.parametrize("file", ["chat_template.jinja", "tokenizer_config.json"])
def test_chat_follows_the_template(tmp_path, file):
    template = (
        "{{ bos_token }}{% for it in messages %}\n<{{ it.role }}>{{ it.content }}\n  {% endfor %}"
        "{% if add_generation_prompt %}<answer>{% endif %}"
    )
    settings = {"bos_token": {"content": "<s>"}}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    with pytest.raises(SystemExit, match="chat template"):
        llama.as_chat(tmp_path, "")
    stored = json.dumps(settings | {"chat_template": template}) if "json" in file else template
    (tmp_path / file).write_text(stored)
    assert llama.as_chat(tmp_path, "{{ 1 }}") == "<s><user>{{ 1 }}\n<answer>"


def test_end_tokens(tmp_path):
    (tmp_path / "config.json").write_text('{"eos_token_id": 0}')
    assert llama.end_tokens(tmp_path) == [0]
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": [0, 9]}')
    assert llama.end_tokens(tmp_path) == [0, 9]


def test_tied_head(tmp_path):
    sizes = dict(zip(llama.SIZES, [1, 8, 8, 2, 2, 40], strict=True))
    theirs = LlamaForCausalLM(LlamaConfig(**sizes, tie_word_embeddings=True))
    theirs.save_pretrained(tmp_path)
    assert_close(load(tmp_path)(TOKENS), theirs(TOKENS).logits[:, -1], rtol=1e-4, atol=1e-5)
