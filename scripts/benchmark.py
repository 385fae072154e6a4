#!/usr/bin/env python3
"""Times gpu-setup against its peers, turn and turn about, with real wheels on a loopback index. Linux only.

The tool, the peers and the wheels come through pip's own sources. The CUDA cases need 15 GB of disk.
"""

import argparse
import os
import shutil
import ssl
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Literal

from benchmark_index import Index, Link

ROOT = Path(__file__).resolve().parent.parent
# The computation of gpu-setup's own check, called as a user's script would call it.
COMPUTE = "import runpy, sys, torch; runpy.run_path(sys.argv[1])['check'](torch, 'cpu')"
# Like the check, this neither collects garbage nor tears torch down.
BARE_IMPORT = "import gc, os; gc.disable(); import torch; os._exit(0)"
PEAK = (
    "import atexit, re, sys; from gpu_setup.__main__ import main;"
    "atexit.register(lambda: print(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1])); main()"
)
PROJECT = "transformers diffusers lightning gradio accelerate datasets peft timm librosa pandas matplotlib scikit-learn"
Argv = Sequence[str | Path]
CacheState = Literal["cold", "warm"]
WheelSet = Literal["cpu", "cuda"]


def alternate(rounds: int, cases: Mapping[str, Callable[[], float]]) -> dict[str, list[float]]:
    times = [{name: case() for name, case in cases.items()} for _ in range(rounds)]
    return {name: [taken[name] for taken in times] for name in cases}


def show(case: str, times: Mapping[str, list[float]], against: str = "uv") -> None:
    """Each median with its range, and the ratio of medians."""
    medians = {name: statistics.median(taken) for name, taken in times.items()}
    figures = [f"{name} {medians[name]:.2f} s ({min(taken):.2f} to {max(taken):.2f})" for name, taken in times.items()]
    print(f"{case:<22}{', '.join(figures)}; {medians['gpu-setup'] / medians[against]:.2f}x {against}", flush=True)


class Bench:
    def __init__(self, work: Path, options: argparse.Namespace) -> None:
        self.work, self.options, self.bin = work, options, work / "tool/bin"
        self.venv, self.python = work / "target", work / "target/bin/python"
        self.output = ""
        self._indexes: dict[WheelSet, Index] = {}
        self._set: WheelSet = "cpu"
        self.make_venv("tool", str(options.checkout))
        theirs = ("PIP_", "UV_", "GPU_SETUP_", "PYTHON", "VIRTUAL_ENV")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(theirs)}
        self.env |= {"PIP_CONFIG_FILE": os.devnull, "UV_NO_CONFIG": "1", "XDG_CACHE_HOME": str(work / "cache")}
        self._tls = self._certify() if options.tls else None

    def _certify(self) -> ssl.SSLContext:
        new = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "1"]
        authority = ["-subj", "/CN=ca", "-keyout", "ca.key", "-out", "ca.pem", "-addext", "keyUsage=keyCertSign"]
        host = ["-subj", "/CN=host", "-keyout", "host.key", "-out", "host.pem", "-CA", "ca.pem", "-CAkey", "ca.key"]
        host += ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
        for words in (authority, host):
            subprocess.run([*new, *words], cwd=self.work, check=True, capture_output=True)
        self.env |= dict.fromkeys(("SSL_CERT_FILE", "PIP_CERT"), str(self.work / "ca.pem"))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.work / "host.pem", self.work / "host.key")
        return context

    def make_venv(self, name: str, *packages: str) -> None:
        if not (self.work / name).exists():
            subprocess.run([sys.executable, "-m", "venv", self.work / name], check=True)
        subprocess.run([self.work / name / "bin/pip", "-qq", "install", "--upgrade", "pip", *packages], check=True)

    def serve(self, wheels: WheelSet, link: Link = Link()) -> Index:  # noqa: B008 - it is frozen
        folder = self.work / wheels
        if not folder.exists():
            requirement = getattr(self.options, wheels)
            subprocess.run([self.bin / "pip", "-qq", "download", "-d", folder, requirement], check=True)
        if wheels not in self._indexes:
            self._indexes[wheels] = Index(folder, self._tls)
        self._set, self.index = wheels, self._indexes[wheels]
        self.index.limit(link)
        self.env |= dict.fromkeys(("PIP_INDEX_URL", "UV_DEFAULT_INDEX"), f"{self.index.url}/simple")
        return self.index

    def run(self, *commands: Argv, check: bool = True, env: Mapping[str, str] | None = None) -> float:
        began = time.perf_counter()
        for argv in commands:
            done = subprocess.run(argv, env=env or self.env, cwd=self.work, capture_output=True, text=True)
            if check and done.returncode:
                raise SystemExit(f"{argv} failed:\n{done.stdout}{done.stderr}")
            self.output = done.stdout
        return time.perf_counter() - began

    def ours(self, *words: str) -> Argv:
        return [self.bin / "gpu-setup", *words, "--python", self.venv, "--mirror", f"{self.index.url}/whl"]

    def empty(self, cache: CacheState) -> None:
        shutil.rmtree(self.venv, ignore_errors=True)
        if cache == "cold":
            shutil.rmtree(self.work / "cache", ignore_errors=True)
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", self.venv], check=True)
        os.sync()
        # A virtual machine may hand freed memory back to its host after a moment, and new memory is then slow to
        # touch. Without a pause, whoever writes first gets the pages of the last run for nothing.
        time.sleep(self.options.pause)

    def commands(self, tool: str) -> list[Argv]:
        if tool == "gpu-setup":
            return [self.ours("install", "--cpu" if self._set == "cpu" else "--gpu=H100", "torch")]
        compute: Argv = [self.python, "-c", COMPUTE, ROOT / "src/gpu_setup/child/compute.py"]
        if tool == "uv":
            return [[self.bin / "uv", "pip", "install", "--python", self.python, "torch"], compute]
        return [[self.bin / "pip", "--python", self.python, "install", "torch"], compute]

    def install(self, tool: str, cache: CacheState) -> float:
        self.empty(cache)
        return self.run(*self.commands(tool))


def installs(wheels: WheelSet, link: Link, cache: CacheState, bench: Bench, case: str) -> None:
    index = bench.serve(wheels, link)
    tools = ["gpu-setup", "uv", "pip"] if bench.options.with_pip else ["gpu-setup", "uv"]
    runs = {tool: partial(bench.install, tool, cache) for tool in tools}
    if cache == "warm":
        alternate(1, runs)
    show(case, alternate(bench.options.rounds, runs))
    if link.shared:
        print(
            f"{'':<22}the link alone {sum(path.stat().st_size for path in index.folder.iterdir()) / link.shared:.2f} s"
        )


def disk(bench: Bench, case: str) -> None:
    bench.serve("cuda")
    for tool in ("gpu-setup", "uv"):
        bench.install(tool, "cold")
        bench.run(["du", "-scB1", bench.venv, bench.work / "cache"])
        print(f"{case:<22}{tool} {int(bench.output.split()[-2]) / 1e9:.2f} GB")


def repair(bench: Bench, case: str) -> None:
    index = bench.serve("cuda")
    bench.install("uv", "cold")
    next(bench.venv.glob("lib/*/site-packages/torch/lib/libc10.so")).unlink()
    index.sent.clear()
    seconds = bench.run(*bench.commands("gpu-setup"))
    print(f"{case:<22}{sum(index.sent) / 1e9:.3f} GB fetched, in {seconds:.1f} s")


def cut(bench: Bench, case: str) -> None:
    """A kill partway through the download, and a second run."""
    index = bench.serve("cuda", Link(shared=125e6))
    size = sum(path.stat().st_size for path in index.folder.iterdir())
    shares = []
    for number in range(bench.options.rounds):
        bench.empty("cold")
        index.sent.clear()
        with subprocess.Popen(bench.commands("gpu-setup")[0], env=bench.env, stdout=subprocess.DEVNULL) as first:
            while first.poll() is None and sum(index.sent) < size * (number + 1) / (bench.options.rounds + 1):
                time.sleep(0.05)
            first.kill()
        bench.run(*bench.commands("gpu-setup"))
        shares.append(sum(index.sent) / size)
    print(f"{case:<22}{statistics.median(shares):.3f}x the bytes ({min(shares):.3f} to {max(shares):.3f})")


def memory(bench: Bench, case: str) -> None:
    sets: tuple[tuple[WheelSet, Link], ...] = (("cpu", Link()), ("cuda", Link()), ("cuda", Link(shared=125e6)))
    for wheels, link in sets:
        bench.serve(wheels, link)
        bench.empty("cold")
        bench.run([bench.bin / "python", "-c", PEAK, *bench.commands("gpu-setup")[0][1:]])
        print(f"{case:<22}{wheels}, {link}: {int(bench.output.split()[-1]) * 1024 / 1e6:.0f} MB")


def dry_run(bench: Bench, case: str) -> None:
    """On pip's real sources, with both caches warm. A mirror that is no folder keeps gpu-setup to those."""
    bench.empty("cold")
    env = os.environ | {"XDG_CACHE_HOME": str(bench.work / "cache"), "PIP_CONFIG_FILE": os.devnull}
    env.pop("PIP_FIND_LINKS", None)
    words = ["install", "--dry-run", "--python", bench.venv, "torch", *PROJECT.split()]
    ours = [bench.bin / "gpu-setup", *words, "--gpu=RTX 4090", "--mirror", "http://127.0.0.1:9"]
    runs = {
        "gpu-setup": lambda: bench.run(ours, env=env),  # type: ignore[arg-type]
        "uv": lambda: bench.run([bench.bin / "uv", "pip", *words], env=env),  # type: ignore[list-item]
    }
    alternate(1, runs)
    show(case, alternate(3 * bench.options.rounds, runs))


def all_is_well(bench: Bench, case: str) -> None:
    index = bench.serve("cpu")
    bench.install("gpu-setup", "warm")
    index.requests = 0
    runs = {
        "gpu-setup": lambda: bench.run(bench.ours("install")),
        "import torch": lambda: bench.run([bench.python, "-c", BARE_IMPORT]),
    }
    show(case, alternate(3 * bench.options.rounds, runs), "import torch")
    print(f"{'':<22}{index.requests} requests")


def detect(bench: Bench, case: str) -> None:
    bench.make_venv("peers", "torchruntime")
    runs = {
        "gpu-setup": lambda: bench.run([bench.bin / "gpu-setup", "detect", "--json"]),
        "torchruntime": lambda: bench.run([bench.work / "peers/bin/torchruntime", "info"]),
    }
    show(case, alternate(5 * bench.options.rounds, runs), "torchruntime")


def doctor(bench: Bench, case: str) -> None:
    bench.serve("cpu")
    bench.install("gpu-setup", "warm")
    bench.make_venv("peers", "env-doctor")
    # env-doctor examines the environment that it runs in, so give it the same torch.
    site = next((bench.work / "peers").glob("lib/*/site-packages"))
    (site / "target.pth").write_text(str(next(bench.venv.glob("lib/*/site-packages"))))
    runs = {
        "gpu-setup": lambda: bench.run(bench.ours("doctor", "--no-verify")),
        "env-doctor": lambda: bench.run([bench.work / "peers/bin/env-doctor", "check"], check=False),
    }
    show(case, alternate(3 * bench.options.rounds, runs), "env-doctor")


CASES: dict[str, Callable[[Bench, str], None]] = {
    "cuda-1gbit": partial(installs, "cuda", Link(shared=125e6), "cold"),
    "cuda-no-limit": partial(installs, "cuda", Link(), "cold"),
    "cuda-warm": partial(installs, "cuda", Link(), "warm"),
    "cpu-200mbit": partial(installs, "cpu", Link(shared=25e6), "cold"),
    "cpu-no-limit": partial(installs, "cpu", Link(), "cold"),
    "cpu-10mb-each": partial(installs, "cpu", Link(each_connection=10e6), "cold"),
    "cpu-warm": partial(installs, "cpu", Link(), "warm"),
    "disk": disk,
    "cut": cut,
    "repair": repair,
    "memory": memory,
    "dry-run": dry_run,
    "all-is-well": all_is_well,
    "detect": detect,
    "doctor": doctor,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"all, unless some are named: {', '.join(CASES)}")
    parser.add_argument("--cpu", default="torch==2.13.0+cpu", help="the CPU wheel")
    parser.add_argument("--cuda", default="torch==2.14.1", help="the CUDA build")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--pause", type=float, default=4, help="seconds between clearing up and the next install")
    parser.add_argument("--tls", action="store_true", help="serve https; this needs openssl")
    parser.add_argument("--with-pip", action="store_true", help="time pip too")
    parser.add_argument("--checkout", type=Path, default=ROOT, help="the gpu-setup to measure")
    parser.add_argument("--work", type=Path, help="a folder of its own, in which to keep the wheels between runs")
    options = parser.parse_args()
    if unknown := set(options.cases) - CASES.keys():
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench((options.work or Path(scratch)).absolute(), options)
        for case in options.cases or CASES:
            CASES[case](bench, case)


if __name__ == "__main__":
    main()
