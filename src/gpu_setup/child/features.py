"""The further parts of torch that `verify --full` tries. prove.py runs this text, with a call of one of them added."""

from __future__ import annotations

import math
from typing import Any

TOLERANCE = 0.02


def agree(found: Any, expected: Any) -> None:
    error = float((found.cpu().double() - expected).abs().max() / expected.abs().max())
    if not error < TOLERANCE:
        raise ArithmeticError(f"it differs from the reference by {error:.2g} of the largest value")


def attention(torch: Any, devices: list[str]) -> None:
    q, k, v = torch.randn(3, 1, 2, 16, 32, dtype=torch.float64)
    expected = (q @ k.transpose(-1, -2) / math.sqrt(32)).softmax(-1) @ v
    precision = torch.float32 if devices[0] == "cpu" else torch.float16  # which takes the fused kernels
    agree(
        torch.nn.functional.scaled_dot_product_attention(*(x.to(precision).to(devices[0]) for x in (q, k, v))), expected
    )


def fft(torch: Any, devices: list[str]) -> None:
    signal, steps = torch.randn(32, dtype=torch.float64), torch.arange(32, dtype=torch.float64)
    expected = torch.cos(2 * math.pi * steps[:, None] * steps / 32) @ signal
    agree(torch.fft.fft(signal.float().to(devices[0])).real, expected)


def linear_algebra(torch: Any, devices: list[str]) -> None:
    matrix, solution = torch.eye(16) * 16 + torch.rand(16, 16), torch.randn(16, 1)
    inverse = torch.linalg.inv(matrix.to(devices[0]))
    agree(inverse @ (matrix @ solution).to(devices[0]), solution.double())


def compiled(torch: Any, devices: list[str]) -> None:
    values = torch.randn(256)
    agree(torch.compile(lambda x: x.sin() * 2 + 1)(values.to(devices[0])), values.double().sin() * 2 + 1)


def collective(torch: Any, devices: list[str]) -> None:
    parts = [torch.full((8,), float(number), device=device) for number, device in enumerate(devices, 1)]
    __import__("torch.cuda.nccl").cuda.nccl.all_reduce(parts)
    for part in parts:
        agree(part, torch.full((8,), len(parts) * (len(parts) + 1) / 2, dtype=torch.float64))
