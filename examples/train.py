"""Trains a small network in half of its usual memory. Needs the torch extra."""

import torch
from torch import nn

import lowtide.torch


def block(width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width), nn.GELU())


def main(steps: int = 41) -> None:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 128), *(block(128) for _ in range(10)), nn.Linear(128, 1))
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)

    compiled = lowtide.torch.compile(model, budget="50%")

    for step in range(steps):
        points = torch.randn(4096, 8)
        loss = nn.functional.mse_loss(compiled(points), points.sin().sum(1, keepdim=True))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % 10 == 0:
            print(f"step {step:2}: loss {loss.item():.3f}")
    print(*compiled.plans, sep="\n")


if __name__ == "__main__":
    main()
