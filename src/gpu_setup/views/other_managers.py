"""In a Poetry or PDM project, what its next sync will undo."""

from gpu_setup.environment.pythons import project_manager
from gpu_setup.inputs import project
from gpu_setup.model import Finding
from gpu_setup.model.errors import InputError
from gpu_setup.model.fix import command
from gpu_setup.resolve.resolution import Resolution
from gpu_setup.system import files

_COMMANDS = {"poetry": ("poetry install", "poetry sync"), "pdm": ("pdm install", "pdm sync --clean")}
"""The one that puts the locked versions back, and the one that also removes what is not locked."""


def advice(resolution: Resolution) -> list[Finding]:
    path = project.find_from_here()
    manager = project_manager(path.parent) if path else None
    if not (path and manager):
        return []
    try:
        packages = files.read_toml(path.with_name(f"{manager}.lock")).get("package", ())
        locked = [str(package.get("version")) for package in packages if package.get("name") == "torch"]
    except (InputError, AttributeError, TypeError):
        locked = []
    torch = resolution.versions.get("torch")
    if {torch, resolution.build.label} & set(locked):
        return []
    restores, removes = _COMMANDS[manager]
    if locked:
        message = f"{manager}.lock has torch {locked[0]}, so `{restores}` or `{removes}` may replace this one."
    else:
        message = f"This project does not lock torch, so `{removes}` will remove it, and locking it may replace it."
    fix = f"Make the project's torch {resolution.build.name} from its index, or run after each: " + command("install")
    return [Finding("project-sync", "warning", message, fix=fix)]
