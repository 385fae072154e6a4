"""The measuring of `verify --bench`, which compute.py runs on each device."""

from __future__ import annotations

import time
from typing import Any, Callable

SMALLEST_BATCH, LARGEST_BATCH = 64, 8192


def busy_batch(rate: Callable[[int], float]) -> int:
    """Doubles the batch for as long as that gains a tenth, and fits in memory."""
    batch, best = SMALLEST_BATCH, rate(SMALLEST_BATCH)
    while batch < LARGEST_BATCH:
        try:
            doubled = rate(2 * batch)
        except RuntimeError:  # each backend has its own error for running out of memory
            return max(SMALLEST_BATCH, batch // 2)
        if doubled < 1.1 * best:
            break
        batch, best = 2 * batch, doubled
    return batch


def bench(torch: Any, device: str, seconds: float) -> dict[str, float]:
    """Samples a second through a small convolutional network, each figure warmed up and synchronised."""
    nn = torch.nn
    layers = [(nn.Conv2d(a, b, 3, stride, 1), nn.ReLU()) for a, b, stride in ((3, 64, 1), (64, 128, 2), (128, 256, 2))]
    model = nn.Sequential(*sum(layers, ()), nn.Flatten(), nn.Linear(256 * 8 * 8, 10)).to(device)

    def train(inputs: Any) -> Any:
        loss = nn.functional.cross_entropy(model(inputs), torch.zeros(len(inputs), dtype=torch.long, device=device))
        loss.backward()
        with torch.no_grad():  # torch.optim would take seconds to import
            for weight in model.parameters():
                weight -= 1e-4 * weight.grad
                weight.grad = None
        return loss.detach()

    def infer(inputs: Any) -> Any:
        with torch.no_grad():
            return model(inputs)

    def rate(step: Callable[[Any], Any], batch: int, seconds: float, *, copies: bool = False) -> float:
        images = torch.randn(batch, 3, 32, 32)
        resident = images.to(device)
        step(resident).cpu()
        began, count, burst = time.perf_counter(), 0, 1
        while not count or time.perf_counter() - began < seconds:
            for _ in range(burst):
                result = step(images.to(device)).cpu() if copies else step(resident)
            result.cpu()  # waits for the queue, on every backend
            count += burst
            burst = max(1, min(2 * burst, int(count * seconds / 8 / (time.perf_counter() - began))))
        return count * batch / (time.perf_counter() - began)

    batch = SMALLEST_BATCH if device == "cpu" else busy_batch(lambda batch: rate(train, batch, seconds / 8))
    rates = {"batch": batch, "training": rate(train, batch, seconds), "inference": rate(infer, batch, seconds)}
    for name, step in (("training", train), ("inference", infer)):
        rates[f"{name}_with_copies"] = rates[name] if device == "cpu" else rate(step, batch, seconds, copies=True)
    return rates
