"""The verifier's child for stand-in wheels, which cannot compute: their `behaviour` decides each device's result.

The rest of the child is the real one. STANDIN_GPUS lists the architectures of the GPUs that torch is to see.
"""

import json
import os
import runpy
import sys
from types import SimpleNamespace

compute = runpy.run_path(os.environ["REAL_COMPUTE"])["main"].__globals__


def card(arch):
    major, _, minor = arch.partition(".")
    return SimpleNamespace(
        name="Stand-in", total_memory=1 << 30, major=major, minor=minor, gcnArchName=f"{arch}:xnack-"
    )


def add_devices(torch):
    cards = [card(arch) for arch in os.environ.get("STANDIN_GPUS", "any").split()]
    backend = SimpleNamespace(init=lambda: None, device_count=cards.__len__, get_device_properties=cards.__getitem__)
    torch.cuda = torch.xpu = torch.mps = backend
    torch.version = SimpleNamespace(hip="rocm" in torch.__version__)
    torch.ones = torch.tensor = torch.from_numpy = lambda *args, **kwargs: None


def check(torch, device):
    add_devices(torch)
    compute["begin"](device, "matmul")
    exec(torch.behaviour, {"device": device, "os": os, "WrongResult": compute["WrongResult"]})


real_gpus = compute["gpus"]
compute.update(check=check, gpus=lambda torch, *rest: add_devices(torch) or real_gpus(torch, *rest))
compute["main"](json.loads(sys.argv[1]))
compute["say"](ended=True)
