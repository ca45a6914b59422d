"""Trains a small model whose norm and loss are tkc kernels, beside its twin in plain PyTorch.

python train.py                          one GPU, or the host if there is none
torchrun --nproc-per-node 8 train.py     a rank for each GPU; they share one cache of kernels
"""

import argparse
import os
from pathlib import Path

import tkc
import torch
import torch.distributed as dist
import torch.nn.functional as F
from tkc.torch import custom_op
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

TOKENS, WIDTH, BATCH, EPS = 23, 64, 128, 1e-5
IGNORED = -100

kernels = tkc.load(Path(__file__).with_suffix(".tk"))
rmsnorm = custom_op("sample::rmsnorm", kernels.rmsnorm, backward=kernels.rmsnorm_backward)
cross_entropy = custom_op(
    "sample::cross_entropy", kernels.cross_entropy, backward=kernels.cross_entropy_backward
)


class Model(nn.Module):
    """Learns to add two tokens."""

    def __init__(self, use_tkc: bool) -> None:
        super().__init__()
        self.use_tkc = use_tkc
        self.embed = nn.Embedding(TOKENS, WIDTH // 2)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 256), nn.GELU(), nn.Linear(256, WIDTH))
        self.gain = nn.Parameter(torch.ones(WIDTH))
        self.head = nn.Linear(WIDTH, TOKENS)

    def forward(self, pairs: Tensor, target: Tensor) -> Tensor:
        x = self.mlp(self.embed(pairs).flatten(1))
        if self.use_tkc:
            x, _ = rmsnorm(x, self.gain, EPS)
            losses: Tensor = cross_entropy(self.head(x), target)[0]
            return losses.sum() / (target != IGNORED).sum()
        return F.cross_entropy(self.head(F.rms_norm(x, [WIDTH], self.gain, EPS)), target)


def train(use_tkc: bool, device: torch.device, options: argparse.Namespace) -> Tensor:
    """Each step's loss."""
    torch.manual_seed(0)
    model: nn.Module = Model(use_tkc).to(device)
    if options.compile:
        model.compile(fullgraph=True)
    if dist.is_initialized():
        model = DistributedDataParallel(model)
        torch.manual_seed(1 + dist.get_rank())
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
    losses = []
    for _ in range(options.steps):
        pairs = torch.randint(TOKENS, (BATCH, 2), device=device)
        target = pairs.sum(1) % TOKENS
        target[-BATCH // 16 :] = IGNORED  # as padding would be
        loss = model(pairs, target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses).cpu()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--compile", action="store_true", help="use torch.compile")
    options = parser.parse_args()

    gpus, rank = torch.cuda.device_count(), int(os.environ.get("LOCAL_RANK", 0))
    device = torch.device("cuda", rank % gpus) if gpus else torch.device("cpu")
    if gpus:
        torch.cuda.set_device(device)
    if dist.is_torchelastic_launched():
        # NCCL cannot put two ranks on one GPU.
        dist.init_process_group("nccl" if int(os.environ["LOCAL_WORLD_SIZE"]) <= gpus else "gloo")

    ours, plain = train(True, device, options), train(False, device, options)
    if rank == 0:
        for step in range(0, options.steps, 10):
            print(f"step {step:3}  tkc {ours[step]:.5f}  PyTorch {plain[step]:.5f}")
        print(f"largest difference {(ours - plain).abs().max():.1e}")
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
