"""Computes with torch and reports as it goes, a JSON line a time: compute.py JOB.

Each step is announced before it starts, so that the parent can name the one that aborted or hung.
"""

from __future__ import annotations

import functools
import gc
import json
import os
import re
import runpy
import site
import sys
import warnings
from typing import Any, Callable

HALF_MATMUL = "half-precision matmul"
# Loose enough for TF32 and bfloat16; real faults give errors near 1, or NaN.
TOLERANCE, HALF_TOLERANCE = 0.005, 0.03


class WrongResult(Exception):
    pass


def say(**message: object) -> None:
    print("\ngpu-setup:" + json.dumps(message), flush=True)


def begin(device: str, step: str, phase: str = "compute", package: str = "") -> None:
    """`step` is for people; the parent goes by `phase` and `package`."""
    say(device=device, step=step, phase=phase, package=package)


def stand_in_for_prefix(folder: str) -> None:
    """On Windows torch looks for Intel's DLLs under sys.exec_prefix, and for NVIDIA's through site.getsitepackages().

    A stage with torch or any such folder holds all that those will have, so the environment's own are put out of sight.
    """
    stage = os.path.normpath(os.path.join(folder, "../.." if os.name == "nt" else "../../.."))
    below = [os.path.join("Library", "bin"), *(["bin"] if os.name == "nt" else [])]
    marks = [*(os.path.join(stage, name) for name in below), *(os.path.join(folder, n) for n in ("torch", "nvidia"))]
    if not any(map(os.path.isdir, marks)):
        return
    own = sys.exec_prefix
    site.PREFIXES[:] = [stage, *(prefix for prefix in site.PREFIXES if prefix != own)]
    if sys.base_exec_prefix == own:
        sys.base_exec_prefix = stage
    sys.exec_prefix = stage
    moved = {os.path.normcase(os.path.join(own, name)): os.path.join(stage, name) for name in below}
    path = os.environ.get("PATH", "").split(os.pathsep)  # conda puts them there, and torch falls back on it
    os.environ["PATH"] = os.pathsep.join(moved.get(os.path.normcase(entry).rstrip(os.sep), entry) for entry in path)


def use_staged(staged: dict[str, Any]) -> None:
    """Starts up as Python would once the stage is swapped in. It was started with -S, which put that off."""

    def in_view(folders: list[str]) -> list[str]:
        groups = (staged["shown"] if os.path.realpath(folder) in staged["hidden"] else [folder] for folder in folders)
        return list(dict.fromkeys(folder for group in groups for folder in group))

    if sys.flags.no_site and in_view(sys.path) == sys.path:
        real = site.getsitepackages
        site.getsitepackages = lambda prefixes=None: in_view(real(prefixes))
        site.main()
        site.getsitepackages = real
    else:  # an embedded Python takes its path from a file, whatever it is told
        sys.path[:] = in_view(sys.path)
        for folder in staged["shown"]:
            site.addsitedir(folder)
    stand_in_for_prefix(staged["site"])


def operations(torch: Any, device: str) -> dict[str, Callable[[], Any]]:
    source = torch.Generator().manual_seed(0)
    a, b, image, kernel = (
        torch.randn(*shape, generator=source) for shape in ((64, 48), (48, 32), (2, 8, 12, 12), (8, 8, 3, 3))
    )
    half = torch.bfloat16 if device == "cpu" else torch.float16  # older releases have no float16 matmul on the CPU

    def backward() -> Any:
        weights, filters = (tensor.clone().to(device).requires_grad_() for tensor in (b, kernel))
        squares = (a.to(device) @ weights).pow(2).sum() + torch.conv2d(image.to(device), filters).pow(2).sum()
        squares.backward()
        return torch.cat([weights.grad.flatten(), filters.grad.flatten()])

    def batch_norm() -> Any:
        """With a scale and a shift, or it would not go to MIOpen, which compiles this kernel at run time."""
        scale, shift = torch.ones(8).to(device), torch.zeros(8).to(device)
        return torch.batch_norm(image.to(device), scale, shift, None, None, True, 0.1, 1e-5, True)

    def by_hand() -> dict[str, Any]:
        """The same results from sums of elementwise products in float64, which share no kernel with the above."""
        product = (a.double()[:, :, None] * b.double()).sum(1)
        windows = image.double().unfold(2, 3, 1).unfold(3, 3, 1)[:, None]
        convolved = (windows * kernel.double()[None, :, :, None, None]).sum((2, 5, 6))
        of_weights = 2 * (a.double()[:, :, None] * product[:, None]).sum(0)
        of_filters = 2 * (windows * convolved[:, :, None, :, :, None, None]).sum((0, 3, 4))
        gradients = torch.cat([of_weights.flatten(), of_filters.flatten()])
        centred = image.double() - image.double().mean((0, 2, 3), keepdim=True)
        return {
            "matmul": product,
            "convolution": convolved,
            "batch norm": centred / centred.pow(2).mean((0, 2, 3), keepdim=True).sqrt(),
            HALF_MATMUL: product,
            "backward pass": gradients,
        }

    return {
        "reference": by_hand,
        "matmul": lambda: a.to(device) @ b.to(device),
        "convolution": lambda: torch.conv2d(image.to(device), kernel.to(device)),
        "batch norm": batch_norm,
        HALF_MATMUL: lambda: a.to(device, half) @ b.to(device, half),
        "backward pass": backward,
    }


def check(torch: Any, device: str) -> None:
    begin(device, "preparing the inputs")
    steps = operations(torch, device)
    for step, expected in steps["reference"]().items():
        begin(device, step)
        error = float((steps[step]().detach().cpu().double() - expected).abs().max() / expected.abs().max())
        if not error < (HALF_TOLERANCE if step == HALF_MATMUL else TOLERANCE):
            raise WrongResult(f"it differs from the CPU's reference by {error:.2g} of the largest value")


def check_companions(torch: Any, names: list[str]) -> None:
    for name in names:
        begin("cpu", f"import {name}", package=name)
        module = __import__(name)
        if name == "torchvision":
            module.ops.nms(torch.tensor([[0.0, 0.0, 1.0, 1.0]]), torch.ones(1), 0.5)
        elif name == "numpy":
            torch.from_numpy(module.ones(1))


def architecture(torch: Any, kind: str, card: Any) -> str:
    if kind == "xpu":
        return "pre-arc" if re.search(r"\bU?HD Graphics|Iris", card.name) else ""
    if torch.version.hip:
        return str(getattr(card, "gcnArchName", "")).partition(":")[0]
    return f"{card.major}.{card.minor}"


def gpus(torch: Any, kind: str, skip: list[str]) -> list[dict[str, Any]]:
    if kind == "mps":  # one device, even in an Intel Mac with several Radeons
        torch.ones(1, device="mps")
        memory = getattr(getattr(torch, "mps", None), "recommended_max_memory", lambda: 0)()
        name = "Radeon" if sys.platform == "darwin" and os.uname().machine == "x86_64" else "Apple GPU"
        return [{"device": "mps", "name": name, "memory_mib": memory >> 20 or None}]
    backend, found = getattr(torch, kind), []
    backend.init()  # unlike is_available(), this says why not
    for index in range(backend.device_count()):
        card = backend.get_device_properties(index)
        if architecture(torch, kind, card) not in skip:
            found.append({"device": f"{kind}:{index}", "name": card.name, "memory_mib": card.total_memory >> 20})
    return found


def mapped_files() -> set[str]:
    try:
        with open("/proc/self/maps", errors="replace") as maps:
            return {line[line.index("/") :].rstrip("\n") for line in maps if "/" in line}
    except OSError:
        return set()


def system_libraries(paths: set[str], staged: dict[str, Any] | None) -> list[str]:
    """The GPU libraries that come from outside the environment, the driver's aside."""
    linked = [staged["site"], *staged["hidden"]] if staged else []  # where the links of a stage's view lead
    own = tuple(os.path.realpath(folder) + os.sep for folder in (*sys.path, *linked) if folder)
    of_gpu = re.compile(
        r"/lib(cu(?!da\.|dadebugger|rl|ps)|nv(rtc|JitLink|shmem)|nccl|amdhip|hip|roc|rccl|MIOpen)[^/]*$"
    )
    return sorted(path for path in paths if of_gpu.search(path) and not path.startswith(own))


def could_be_hidden(name: str) -> bool:
    """Whether it has been imported from a file, and not from one in the working folder."""
    origin = getattr(getattr(sys.modules.get(name), "__spec__", None), "origin", None) or ""
    own = os.path.join(os.getcwd(), name)
    return os.path.isabs(origin) and not origin.startswith((own + ".", own + os.sep))


def attempt(device: str, work: Callable[[], object]) -> bool:
    try:
        work()
    except WrongResult as error:
        say(device=device, status="wrong-result", detail=str(error))
    except BaseException as error:
        say(device=device, status="error", detail=f"{type(error).__name__}: {error}"[:2000])
    else:
        return True
    return False


def work_on(torch: Any, device: str, job: dict[str, Any]) -> None:
    if job["bench"]:
        begin(device, "benchmark")
        bench = runpy.run_path(os.path.join(os.path.dirname(__file__), "bench.py"))["bench"]
        say(device=device, rates=bench(torch, device, job["bench"]))
    else:
        check(torch, device)
    if device == "cpu":
        check_companions(torch, job["companions"])
    say(device=device, status="ok")


def work_on_gpus(torch: Any, job: dict[str, Any]) -> None:
    kind = job["kind"]
    cards: list[dict[str, Any]] = []
    begin(kind, "finding the GPUs", phase="enumerate")
    attempt(kind, lambda: cards.extend(gpus(torch, kind, job["skip"])))
    for card in cards:
        say(**card)
    for device in (card["device"] for card in cards if card["device"] not in job["done"]):
        if not attempt(device, functools.partial(work_on, torch, device, job)):
            return  # an error can poison the process, so the parent starts another for the rest


def main() -> None:
    warnings.simplefilter("ignore")
    gc.disable()  # collecting takes a sixth of torch's import, and this process is short-lived
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [path for path in sys.path if path != here]
    job = json.loads(sys.argv[1])
    if job["staged"]:
        use_staged(job["staged"])
    begin("cpu", "import torch", phase="import")
    if not attempt("cpu", lambda: say(torch=str(__import__("torch").__version__))):
        return
    torch = sys.modules["torch"]
    if job["bench"]:
        vectors = getattr(getattr(torch.backends, "cpu", None), "get_cpu_capability", lambda: "unknown")()
        say(vectors=vectors, threads=torch.get_num_threads())
    if "cpu" not in job["done"] and not attempt("cpu", lambda: work_on(torch, "cpu", job)):
        return
    if job["kind"]:
        work_on_gpus(torch, job)
    say(hidden_modules=[name for name in job["local_modules"] if could_be_hidden(re.sub(r"\.py$", "", name))])
    paths = mapped_files()
    driver = next((path for path in paths if "/libcuda.so" in path), None)
    say(system_libraries=system_libraries(paths, job["staged"]), driver_library=driver)


if __name__ == "__main__":
    main()
    say(ended=True)
    os._exit(0)  # tearing torch down takes a third of a second and proves nothing
