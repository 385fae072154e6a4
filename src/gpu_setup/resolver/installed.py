"""Whether the torch that is already there suits the machine."""

from dataclasses import replace

from gpu_setup.hardware import amd
from gpu_setup.model import VENDOR_BACKENDS, Build
from gpu_setup.resolver import fit
from gpu_setup.resolver.fit import Fit, Rejection
from gpu_setup.resolver.rank import Wish, serves
from gpu_setup.text import series

_NAMES = {"cpu": "the CPU alone", "cuda": "NVIDIA", "rocm": "AMD", "xpu": "Intel", "mps": "Apple"}


def judge(build: Build, wish: Wish) -> Fit | Rejection:
    """Like the verdict on a build to install, but requirements aside, and lenient where its files do not tell."""
    machine, selection = wish.machine, wish.selection
    if selection.backend == "cpu" and not serves(build, "cpu"):
        # With no GPU in sight the build is for another machine, or the card is unplugged. Beside one, it is wrong.
        cards = [a.gpu for a in selection.aside if a.kind == "unsupported"]
        cards = [gpu for gpu in cards if not gpu.integrated or VENDOR_BACKENDS[gpu.vendor] == build.backend]
        if cards and build.basis != "unconfirmed":
            verdict = fit.on_gpus(build, cards, machine)
            return verdict if isinstance(verdict, Rejection) else Fit(build)
        return Fit(build)
    if not serves(build, selection.backend):
        cards_named = series(gpu.name for gpu in selection.gpus) or f"a {selection.backend} GPU"
        return Rejection(build, "gpu", f"is built for {_NAMES[build.backend]}, so it cannot use {cards_named}")
    if not selection.gpus or (build.backend in ("cuda", "rocm") and not build.targets and not build.per_device):
        return Fit(build)
    # JetPack's own builds follow JetPack's driver rules, not the desktop's.
    verdict = fit.check(build, selection.gpus, None if machine.jetson else selection.driver, machine, wish.python)
    if isinstance(verdict, Rejection) and build.per_device and verdict.reason.startswith("has no code"):
        return replace(verdict, reason=verdict.reason.replace("has no code", "lacks the device package"))
    return verdict


def misfit(build: Build, wish: Wish, has_hook: bool) -> str | None:
    """Why it will not run as the environment stands, or None."""
    verdict = judge(build, wish)
    if isinstance(verdict, Rejection):
        return verdict.reason
    if verdict.override and not has_hook and amd.OVERRIDE not in wish.machine.variables:
        return f"runs on this card only with {amd.OVERRIDE}={verdict.override}, which is not set"
    return None
