"""Packages of the default index that only share their name with the GPU package which the user may mean."""

import contextlib
from collections.abc import Iterator

from gpu_setup.catalog import stack
from gpu_setup.inputs.requirements import Requirements
from gpu_setup.model import Finding
from gpu_setup.model.errors import GpuSetupError
from gpu_setup.model.fix import command
from gpu_setup.resolve.resolution import Resolution


def _asked_for(asked: Requirements) -> list[str]:
    return sorted(name for name in asked.other_names if stack.entry(name).real_one and not asked.is_direct(name))


def arriving(resolution: Resolution, asked: Requirements) -> list[str]:
    """Only those that are asked for by name: a package that requires one means the one on its own index."""
    found = []
    for name in _asked_for(asked):
        version = resolution.other_packages[name].version if name in resolution.other_packages else None
        facts = stack.facts(name, version, resolution.build.platform) if version and "+" not in version else []
        found += [name] if any(fact.is_namesake for fact in facts) else []
    return found


def _way_to_real_one(name: str) -> str:
    return "If you mean that one, leave the name out, and build it: " + command(
        "install", f"git+{stack.entry(name).real_one}"
    )


def findings(resolution: Resolution, asked: Requirements) -> Iterator[Finding]:
    for name in arriving(resolution, asked):
        message = f"{name} {resolution.versions[name]} is an unrelated project, not the GPU package of that name."
        yield Finding("package-namesake", "warning", message, fix=_way_to_real_one(name), packages=(name,))


@contextlib.contextmanager
def named_in_errors(asked: Requirements) -> Iterator[None]:
    """Some no longer install at all."""
    try:
        yield
    except GpuSetupError as error:
        for name in _asked_for(asked) if error.code in ("build-failed", "requirements-conflict") else ():
            note = f"The default index's {name} is an unrelated project, not the GPU package of that name. "
            error.fix = note + _way_to_real_one(name) + "\n" + error.fix
        raise
