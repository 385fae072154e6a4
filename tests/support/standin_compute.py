"""The verifier's child for stand-in wheels, which cannot compute: their `behaviour` decides each device's result.

The rest of the child is the real one. STANDIN_GPUS lists the architectures of the GPUs that torch is to see.
STANDIN_CARDS and STANDIN_DRIVER describe the machine, on which a build fails as the real one would.
"""

import os
import re
import runpy
from pathlib import Path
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


def refuse_as_the_real_one_would(torch):
    cards, folder = os.environ.get("STANDIN_CARDS", "").split(), Path(torch.__file__).parent
    flavour = torch.__version__.partition("+")[2]
    if flavour.startswith("cu13") and int(os.environ.get("STANDIN_DRIVER", "999")) < 580:
        raise RuntimeError("The NVIDIA driver on your system is too old")
    if flavour.startswith("cu") and cards:
        majors = re.findall(r"sm_(\d+)\d;", (folder / "include/ATen/cuda/CUDAConfig.h").read_text())
        if not any(arch.partition(".")[0] in majors for arch in cards):
            raise RuntimeError("CUDA error: no kernel image is available")
    if flavour.startswith("rocm") and cards and not any(any(folder.rglob(f"*{arch[:6]}*")) for arch in cards):
        raise RuntimeError("HIP error: invalid device function")


def check(torch, device):
    add_devices(torch)
    compute["begin"](device, "matmul")
    if device != "cpu" and not os.environ.get("STANDIN_DEFIES_TABLES"):
        refuse_as_the_real_one_would(torch)
    exec(torch.behaviour, {"device": device, "os": os, "WrongResult": compute["WrongResult"]})


real_gpus = compute["gpus"]
compute.update(check=check, gpus=lambda torch, *rest: add_devices(torch) or real_gpus(torch, *rest))
compute["main"]()
compute["say"](ended=True)
