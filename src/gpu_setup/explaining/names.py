"""A module or name that the program did not find: who lacks it, or what hides it."""

import os
import re
import sys
from dataclasses import dataclass
from pathlib import PureWindowsPath

from gpu_setup.catalog.packages import TORCH_AND_COMPANIONS
from gpu_setup.doctor import import_findings
from gpu_setup.environment.inventory import Inventory
from gpu_setup.explaining.origin import PROGRAM, Origin, is_pythons, module_of, package_of
from gpu_setup.imports import children
from gpu_setup.imports.failure import Missing, Owners, lacks_in
from gpu_setup.imports.statements import Statement
from gpu_setup.logs.failure import Failure
from gpu_setup.model import Finding
from gpu_setup.model.fix import command
from gpu_setup.verifier.job import Job

_CIRCULAR = re.compile(r"partially initialized module '([\w.]+)'|'([\w.]+)' is not a package")
_IN_BRACKETS = re.compile(r"' (?:\(most likely[^)]*\) )?\(([^()]+\.py)\)|module '[\w.]+' from '([^']+\.py)'")
_LEFT_PYTHON = {"distutils": "3.12", "imp": "3.12", "cgi": "3.13", "audioop": "3.13", "imghdr": "3.13", "aifc": "3.13"}
_OF_BUILD = re.compile(r"pip-build-env-|Getting requirements to build|_in_process\.py|[/\\]builds-v\d[/\\]")


def _provider_by_name(module: str, name: str) -> str | None:
    """Python has found the module that lacks a name, so that has a provider even where we cannot look."""
    is_of_package = name and module.partition(".")[0] not in sys.stdlib_module_names
    return package_of(module, None) if is_of_package else None


def missing_in(failure: Failure, origin: Origin, owners: Owners | None) -> Missing | None:
    """The first error's."""
    for raised in reversed(failure.chain):
        if lacked := next(lacks_in(raised.message), None):
            module, name = lacked
            provider = owners.of(module) if owners else _provider_by_name(module, name)
            others = (package for package in origin.callers if package != provider or not name)
            return Missing(module, name, provider, next(others, PROGRAM))
    return None


def _is_named(path: str, top: str) -> bool:
    file = PureWindowsPath(path)  # it takes either kind of slash
    is_whole = not re.search(r"\.\.\.|…", path)
    return is_whole and module_of(path) is None and top == (file.parent.name if file.stem == "__init__" else file.stem)


def shadowed(failure: Failure, missing: Missing | None, owners: Owners | None) -> Finding | None:
    """A file of the user's that has the name of an installed package's module."""
    circular = _CIRCULAR.search(failure.text)
    top = ((circular[1] or circular[2]) if circular else missing.module if missing else "").partition(".")[0]
    provider = owners.of(top) if owners and top else None
    is_of_python = top in sys.stdlib_module_names
    if not is_of_python and (provider is None or (owners and owners.is_editable(provider))):
        return None
    named = ["".join(groups) for groups in _IN_BRACKETS.findall(failure.text)]
    paths = [path for path in (*named, *failure.files) if _is_named(path, top) and not is_pythons(path)]
    if not (paths or any(module_of(path) for path in named)):
        paths = [os.path.abspath(path) for path in (f"{top}.py", f"{top}/__init__.py") if os.path.isfile(path)]
    if not paths and circular and circular[2] == top:  # Python has found a single file where the package has a folder
        paths = [f"A file named {top}.py"]
    if not paths:
        return None
    real_one = f"Python's own {top}" if is_of_python else f"the package {provider}"
    message = f"{paths[0]} is imported in place of {real_one}."
    return Finding("module-shadowed", "error", message, fix="Rename it, or start the program from another folder.")


@dataclass(frozen=True)
class Names:
    failure: Failure
    missing: Missing
    inventory: Inventory | None
    """None unless the program ran in the environment at hand."""
    job: Job | None
    """For trying the import there; None if nothing is to be run."""

    @property
    def _wanted(self) -> str:
        """As `install --import` takes it."""
        return ":".join(filter(None, (self.missing.module, self.missing.name)))

    @property
    def _is_of_build(self) -> bool:
        """Whether it arose while an installer was building a package."""
        return bool(_OF_BUILD.search("\n".join([self.failure.text, *self.failure.files])))

    def _imports_here(self) -> bool:
        missing = self.missing
        if self.job is None or missing.provider is None or "__main__" in missing.module:
            return False
        statement = Statement(missing.provider, missing.module, (missing.name,) if missing.name else (), is_main=True)
        return children.run(self.job, [statement], torch_first=False)[statement].has_passed

    def _there_now(self) -> Finding:
        missing, label = self.missing, self.missing.label
        if self._is_of_build:
            message = f"A package is built in an environment of its own, which lacks {label} although yours has it."
            fix = "gpu-setup builds it beside your torch. Give it the same package: " + command("install", "PACKAGE")
            return Finding("build-failed", "error", message, fix=fix)
        assert self.inventory is not None and missing.provider is not None
        environment, version = self.inventory.environment, self.inventory.by_name[missing.provider].version
        message = (
            f"{label} imports in this environment, from {missing.provider} {version}. "
            "So the program ran in another Python, or before that was installed."
        )
        return Finding("other-python", "error", message, fix=f"Start it with this one: {environment.executable}")

    def _meant(self) -> str | None:
        """Python also suggests cfloat for a float that was dropped, so only the same letters count as a slip."""
        found = re.search(r"Did you mean: '(\w+)'", self.failure.text)
        return found[1] if found and sorted(found[1].lower()) == sorted(self.missing.name.lower()) else None

    def _lacked_by_package(self, provider: str) -> Finding:
        missing, installed = self.missing, self.inventory.by_name if self.inventory else {}
        has = f"{provider} {installed[provider].version}" if provider in installed else f"the installed {provider}"
        if missing.needer == provider:
            message = (
                f"{has} lacks its own module {missing.module}, as when it was installed without its compiled part."
            )
            fix = f"Install it anew: pip uninstall -y {provider}; " + command("install", provider)
            return Finding("package-failed", "error", message, fix=fix)
        if missing.needer == PROGRAM and (meant := self._meant()):
            message = f"{missing.label} looks like a slip for {meant}, which {has} has."
            return Finding("program-fault", "error", message, fix="Mend that line of the program.")
        needer = "The program" if missing.needer == PROGRAM else missing.needer
        fix = f"To take the nearest {provider} that has it: " + command("install", "--import", self._wanted)
        if missing.needer not in (PROGRAM, *TORCH_AND_COMPANIONS):
            fix += f"\nOr try a newer {needer}: " + command("install", "--upgrade", needer)
        message = f"{needer} needs {missing.label}, which {has} lacks."
        if missing.needer == PROGRAM:
            message += " Unless it is misspelt, another release has it."
        is_here = self.inventory is not None
        return Finding("import-failed", "error", message, fix=fix, fixable=is_here, imports=(self._wanted,))

    def _not_installed(self) -> Finding | None:
        missing, module = self.missing, self.missing.module
        if any(re.search(r"torch[/\\]serialization\.py$|pickle\.py$", file) for file in self.failure.files[:2]):
            message = f"The model file holds objects of the module {module}, which the program cannot import."
            return Finding("program-fault", "error", message, fix="Run it beside the code that saved that file.")
        if missing.is_of_python and (missing.name or module not in _LEFT_PYTHON):
            message = f"{missing.label} is needed, which this Python's standard library lacks."
            return Finding("import-failed", "error", message, fix=import_findings.adding(missing))
        if missing.name or "." in module or module.startswith("_"):  # it may well be a part of the program
            return None
        if module in ("pkg_resources", "distutils"):
            message = f"{module} is needed, which only a setuptools of the right release has."
            fix: str = command("install", "--import", module)
            if self._is_of_build:
                fix = "gpu-setup builds with such a one. Give it the same package: " + command("install", "PACKAGE")
                return Finding("build-failed", "error", message, fix=fix)
            return Finding(
                "import-failed", "error", message, fix=fix, fixable=self.inventory is not None, imports=(module,)
            )
        if module in _LEFT_PYTHON:
            message = f"{module} is needed, which Python has not had since {_LEFT_PYTHON[module]}."
            fix = "Upgrade the package that imports it, or make the environment with an older Python."
            return Finding("import-failed", "error", message, fix=fix)
        if os.path.isfile(f"{module}.py") or os.path.isdir(module):
            message = f"{module} is in this folder, and Python looks only in the folder of the script that it runs."
            return Finding(
                "program-fault", "error", message, fix="Run it with `python -m`, or put this folder on PYTHONPATH."
            )
        needer = "The program" if missing.needer == PROGRAM else missing.needer
        message = f"{needer} needs {module}, which no installed package has."
        return Finding("import-failed", "error", message, fix=import_findings.adding(missing))

    def finding(self) -> Finding | None:
        if self.missing.provider is None:
            return self._not_installed()
        return self._there_now() if self._imports_here() else self._lacked_by_package(self.missing.provider)
