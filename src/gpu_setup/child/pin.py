"""Written by gpu-setup: gives `pip install` the constraints in .gpu-setup/pin.txt, so that it cannot swap torch.

They are added to your own, and so are those in .gpu-setup/for-*.txt, which keep other packages importing.
Nothing happens without that file, once its torch is gone, or with GPU_SETUP_NO_PIN=1.
`gpu-setup install --no-pin` removes this.
"""

import os
import sys

FORMAT = 3
_TAKE_A_NAME = ("cache", "config", "download", "help", "index", "lock", "search", "show", "uninstall", "wheel")
"""pip's other commands, after which "install" is only an argument."""


def _pin_file() -> str:
    """Found from where this Python is, so that an environment which is moved or copied follows its own."""
    site = os.path.dirname(os.path.realpath(__file__))
    if not site.startswith(os.path.join(os.path.realpath(sys.prefix), "")):  # another one borrows our packages
        return ""
    paths = [os.path.join(folder, ".gpu-setup", "pin.txt") for folder in (sys.prefix, site)]
    return next((path for path in paths if os.access(path, os.R_OK)), "")


def _is_pip(program: str) -> bool:
    folder, name = os.path.split(program)
    name = os.path.basename(folder) if name == "__main__.py" else name
    return name.partition(".")[0].rstrip("0123456789") in ("pip", "pip-script")


def _goes_elsewhere(words: "list[str]") -> bool:
    options = {word.partition("=")[0] for word in words}
    options.update("--" + name[4:].lower() for name in os.environ if name.startswith("PIP_") and os.environ[name])
    # pip starts itself again under the Python that --python names, and that one's pin counts.
    if "--python" in options and "_PIP_RUNNING_IN_SUBPROCESS" not in os.environ:
        return True
    has_short_target = any(word[0] == "-" and word[1:].lstrip("qvUI").startswith("t") for word in filter(None, words))
    return has_short_target or bool(options & {"--target", "--prefix", "--root"})


def _value(lines: "list[str]", start: str) -> str:
    return next((line[len(start) :] for line in lines if line.startswith(start)), "")


def _applies(words: "list[str]", lines: "list[str]") -> bool:
    if "install" not in words or set(words[: words.index("install")]) & set(_TAKE_A_NAME):
        return False
    stem = "torch-" + _value(lines, "torch==")
    places = [os.path.dirname(os.path.realpath(__file__)), *sys.path]
    if not any(os.path.isdir(os.path.join(folder, stem + ".dist-info")) for folder in places):
        return False
    return _fills_build_environment(words) or not _goes_elsewhere(words)


def _fills_build_environment(words: "list[str]") -> bool:
    return any("pip-build-env-" in word for word in words)


def _options(words: "list[str]", lines: "list[str]") -> "list[str]":
    """Those to give the pin to. A package is to build against this torch too, if pip can get it."""
    wheel = _value(lines, "# wheel: ")
    can_get_torch = "://" in wheel or os.path.isfile(wheel)
    version = getattr(sys.modules.get("pip"), "__version__", "")
    # From 26.2, a build environment ignores constraints.
    for_builds_alone = [int(part) for part in version.split(".")[:2] if part.isdecimal()] >= [26, 2]
    if _fills_build_environment(words):
        return ["--build-constraint" if for_builds_alone else "--constraint"] if can_get_torch else []
    # With these features no second pip starts under this hook. Otherwise it is left to that one, since pip refuses
    # --build-constraint where any of its settings turns isolation off.
    given = " ".join([*words, os.environ.get("PIP_USE_FEATURE", "")])
    starts_no_pip = ("inprocess-build-deps" in given or "venv-isolation" in given) and "--no-build-iso" not in given
    if can_get_torch and for_builds_alone and starts_no_pip:
        return ["--constraint", "--build-constraint"]
    return ["--constraint"]


def _limit_files(words: "list[str]", folder: str) -> "list[str]":
    """Each holds what one package needs in order to import. It lapses when that package is gone, or is named."""
    import re

    def normalised(word: str) -> str:
        return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", word)[0].lower())

    site, named, found = os.path.dirname(os.path.realpath(__file__)), set(map(normalised, words)), []
    for name in [] if _fills_build_environment(words) else sorted(os.listdir(folder)):
        stem = name[len("for-") : -len(".txt")]
        is_there = name.startswith("for-") and os.path.isdir(os.path.join(site, stem + ".dist-info"))
        if is_there and normalised(stem.rpartition("-")[0]) not in named:
            found.append(os.path.join(folder, name))
    return found


class _Watcher:
    """An import hook that finds nothing. Only once pip is being imported is it clear that `python -m` runs pip."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        pin_file = _pin_file() if name == "pip._internal" and _is_pip(sys.argv[0]) else ""
        if not pin_file or pin_file in sys.argv:
            return
        with open(pin_file, encoding="utf-8", errors="replace") as file:
            lines = file.read().splitlines()
        if not _applies(sys.argv[1:], lines):
            return
        if any(word[:6] in ("torch=", "torch<", "torch>", "torch~") for word in sys.argv) and sys.stderr:
            sys.stderr.write(
                "gpu-setup holds torch at its version here. To change it: gpu-setup install torch==VERSION\n"
            )
        after_command = sys.argv.index("install", 1) + 1
        for path in _limit_files(sys.argv[1:], os.path.dirname(pin_file)):
            sys.argv[after_command:after_command] = ["--constraint", path]
        for option in _options(sys.argv[1:], lines):
            sys.argv[after_command:after_command] = [option, pin_file]


def apply() -> None:
    is_lifted = os.environ.get("GPU_SETUP_NO_PIN", "").lower() in ("1", "true", "yes", "on")
    if "install" in getattr(sys, "argv", ()) and not is_lifted:
        sys.meta_path.insert(0, _Watcher())
