"""The verifier's child for stand-in wheels, which cannot compute: their `behaviour` decides each device's result."""

import json
import os
import runpy
import sys
import types

compute = runpy.run_path(os.environ["REAL_COMPUTE"])["main"].__globals__


def check(torch, device):
    compute["begin"](device, "matmul")
    exec(torch.behaviour, {"device": device, "os": os, "WrongResult": compute["WrongResult"]})


def gpus(torch, kind, skip):
    count = int(os.environ.get("STANDIN_GPUS", 1))
    return [{"device": f"{kind}:{n}", "name": "Stand-in", "memory_mib": 1024} for n in range(count)]


def check_companions(torch, names):
    assert all(isinstance(__import__(name), types.ModuleType) for name in names)


compute.update(check=check, gpus=gpus, check_companions=check_companions)
compute["main"](json.loads(sys.argv[1]))
compute["say"](ended=True)
