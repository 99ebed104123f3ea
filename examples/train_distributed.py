"""Trains a network whose activation is a CUDA kernel, with DistributedDataParallel.

    python examples/train_distributed.py                                   # one process
    torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/train_distributed.py   # two

Both print the same losses, because each process takes its share of the same batch.
"""

import argparse
import os

import torch
from torch import distributed, nn

import unweave as uw

KERNELS = uw.compile("""
__global__ void snake(const double* x, const double* frequency, double* y, int width) {
  int i = blockIdx.x * width + threadIdx.x;
  double a = frequency[threadIdx.x], s = sin(a * x[i]);
  y[i] = x[i] + s * s / a;
}""")


class Snake(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.frequency = nn.Parameter(torch.ones(width))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        rows, width = x.shape
        return uw.torch.call(KERNELS.snake[rows, width], (x, self.frequency, uw.Output(x.shape, x.dtype), width))["y"]


def train(steps: int, rank: int = 0, processes: int = 1) -> list[float]:
    """Returns the loss over the whole batch after each step."""
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(1, 32), Snake(32), nn.Linear(32, 1)).double()
    model = nn.parallel.DistributedDataParallel(network) if processes > 1 else network
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    x = torch.linspace(-3, 3, 240, dtype=torch.float64)[:, None]
    y = x + torch.sin(3 * x)

    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        (model(x[rank::processes]) - y[rank::processes]).square().mean().backward()
        optimizer.step()
        with torch.no_grad():
            losses.append((network(x) - y).square().mean().item())
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--rendezvous", default="env://", help="where the processes meet (default: as torchrun says)")
    options = parser.parse_args()

    rank, processes = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if processes > 1:
        distributed.init_process_group("gloo", options.rendezvous, rank=rank, world_size=processes)
    losses = train(options.steps, rank, processes)
    if processes > 1:
        distributed.destroy_process_group()
    for step in range(9, options.steps, 10) if rank == 0 else ():
        print(f"step {step + 1:4}  loss {losses[step]:.10f}")


if __name__ == "__main__":
    main()
