"""From what people type to a GPU."""

import difflib
import re
from collections.abc import Iterator

from gpu_setup.hardware import amd, nvidia
from gpu_setup.hardware.identify import from_pci_id
from gpu_setup.model import Gpu
from gpu_setup.model.errors import UsageError
from gpu_setup.text import numbers
from gpu_setup.text.tables import table

_MAKERS = {"10de": "nvidia|geforce|tesla", "1002": r"\bamd|radeon|instinct|\bati\b", "8086": "intel"}
_BRANDS = re.compile("|".join([r"\((?:tm|r)\)", *_MAKERS.values()]))
_DETAIL = re.compile(r"\d+gb?|gb|hbm\w*|pcie|sxm\d?|nvl|laptop|mobile|gpu|series|graphics|oc|lhr|oam|with|max|q|design")
_FORMS = "A name (RTX 4090), an architecture (sm_86, 8.6, gfx1100) or a PCI id (10de:2684) works."


def _words(text: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", _BRANDS.sub(" ", text.lower()))


def _products(title: str) -> Iterator[str]:
    """Splits "Radeon RX 470/480" into "Radeon RX 470" and "Radeon RX 480"."""
    prefix = ""
    for part in map(str.strip, title.split("/")):
        if part[:1].isdigit():
            yield prefix + part
        else:
            prefix = re.sub(r"\S*\d.*", "", part)
            yield part


def _known(makers: tuple[str, ...], letters: str = "") -> Iterator[tuple[str, str]]:
    """Products with their PCI ids. Taking every title apart is slow, so those without `letters` are passed over."""
    needed = set(letters)
    for row in table("aliases") + table("names"):
        for title in (row["name"], row.get("chip", "")):
            if row["pci_id"].startswith(makers or "") and needed.issubset(title.lower()):
                yield from ((product, row["pci_id"]) for product in _products(title) if product)


def _starts(product: str) -> set[str]:
    """Each way to begin typing a product, spaces left out: "RTX 3060 Ti" gives "rtx3060", "3060ti" and so on."""
    words = _words(product)
    number = next((at for at, word in enumerate(words) if re.search(r"\d", word)), 0)
    return {"".join(words[start:end]) for start in range(number + 1) for end in range(number + 1, len(words) + 1)}


def _matches(spec: str) -> list[tuple[str, str]]:
    """Each product that the text could mean, with its PCI id. Trailing details such as "80GB" may be dropped."""
    makers = tuple(maker for maker, brands in _MAKERS.items() if re.search(brands, spec.lower()))
    words = _words(spec)
    while True:
        typed = "".join(words)
        if hits := [(product, pci_id) for product, pci_id in _known(makers, typed) if typed in _starts(product)]:
            return hits
        if len(words) < 2 or not _DETAIL.fullmatch(words[-1]):
            raise _unknown(spec, typed, [product for product, _ in _known(makers)])
        words.pop()


def _unknown(spec: str, typed: str, products: list[str]) -> UsageError:
    spelled = {"".join(_words(product)): product for product in products}
    near = [spelled[key] for key in difflib.get_close_matches(typed[:60], spelled, n=5)]
    fix = f"Did you mean {', '.join(near)}? {_FORMS}" if near else _FORMS
    return UsageError("gpu-unknown", f"No GPU called {spec[:80]!r} is known.", fix)


def _by_name(spec: str) -> Gpu:
    by_arch: dict[str | None, Gpu] = {}
    typed = set(_words(spec))
    for product, pci_id in sorted(_matches(spec), key=lambda hit: len(typed ^ set(_words(hit[0])))):
        gpu = from_pci_id(pci_id, product)
        by_arch.setdefault(gpu.arch, gpu)
    # A bare number such as 4090 or 5090 also names cards from before any torch build; nobody means those.
    recent = [gpu for gpu in by_arch.values() if gpu.arch not in (None, "1.0", "pre-arc")]
    gpus = recent or list(by_arch.values())
    # Nor one that no torch 2 runs on, as "780M" could; nor "Arc Pro A40" when "A40" is a card's whole name.
    gpus = [gpu for gpu in gpus if gpu.vendor != "nvidia" or numbers(gpu.arch or "") >= (5,)] or gpus
    named_in_full = [gpu for gpu in gpus if _words(gpu.name) == _words(spec)]
    if len({gpu.vendor for gpu in gpus}) == len(gpus) and len(named_in_full) == 1:
        gpus = named_in_full
    if len(gpus) > 1:
        choices = "; ".join(f"{gpu.label}, {gpu.pci_id}" for gpu in gpus[:8])
        fix = f"Give the full name, or the id, as in --gpu {gpus[0].pci_id}."
        raise UsageError("gpu-ambiguous", f"{spec!r} names different GPUs: {choices}.", fix)
    return gpus[0]


def _is_only_a_cuda_version(number: str) -> bool:
    """12.0 and 12.1 are compute capabilities too."""
    is_capability = nvidia.generation(number).get("capability") == number
    return 11 <= numbers(number)[0] <= numbers(table("cuda")[-1]["cuda"])[0] and not is_capability


def _check_is_no_backend(text: str) -> None:
    version = re.fullmatch(r"(cuda|cu|)[ -]?(1\d)\.?(\d)", text)
    if version and (version[1] or ("." in text and _is_only_a_cuda_version(text))):
        message = f"{version[2]}.{version[3]} is a CUDA version, and --gpu takes a card."
        fix = f"For that CUDA's build, pass --backend cu{version[2]}{version[3]}. {_FORMS}"
        raise UsageError("gpu-unknown", message, fix)
    if re.fullmatch(r"cuda|rocm[\d.]*|xpu|cpu|nvidia|amd|intel", text):
        raise UsageError("gpu-unknown", f"{text} is no card.", f"Pass --backend {text}, or name one. {_FORMS}")


def parse(spec: str) -> Gpu:
    """Takes `RTX 5090`, `rtx5090`, `Strix Halo`, `gfx1151`, `sm_86`, `8.6`, `10de:2684` or `Apple M2`."""
    text = spec.strip().lower()
    _check_is_no_backend(text)
    if re.search(r"adreno|snapdragon|qualcomm", text):
        raise UsageError("gpu-unknown", "PyTorch has no build for Qualcomm's GPUs.", "Pass --cpu in place of --gpu.")
    if re.fullmatch(r"[0-9a-f]{4}:[0-9a-f]{4}", text):
        return from_pci_id(text)
    if amd.TARGET.fullmatch(text):
        return Gpu("amd", f"AMD {text}", text, integrated=amd.is_integrated(text))
    if found := re.fullmatch(r"(?:sm|compute)[_ -]?([1-9]\d?)(\d)[af]?|([1-9]\d?)\.(\d)", text):
        arch = ".".join(filter(None, found.groups()))
        return Gpu("nvidia", f"NVIDIA compute {arch}", arch)
    if re.fullmatch(r"mps|apple( silicon)?|(apple )?m[1-9]( (pro|max|ultra))?", text):
        return Gpu("apple", "Apple silicon", "apple", integrated=True)
    return _by_name(spec)


def spec_of(gpu: Gpu) -> str:
    """What `parse` would take to name this card again."""
    if gpu.vendor == "apple":
        return "mps"
    if gpu.arch and gpu.vendor == "nvidia" and _is_only_a_cuda_version(gpu.arch):
        return f"sm_{gpu.arch.replace('.', '')}"
    if gpu.arch and gpu.vendor != "intel":
        return gpu.arch
    return gpu.pci_id or gpu.name
