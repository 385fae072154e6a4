"""Our readers of locks and dependency groups, against packaging's, which is newer than we can require."""

import random
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.tags import Tag
from support import wheels

from gpu_setup import GpuSetupError
from gpu_setup.environment.interpreter import markers
from gpu_setup.inputs import pylock, pyproject, requirements_file
from gpu_setup.model import Python
from gpu_setup.text import toml

PYTHON = Python("3.11.7", "linux_x86_64", "2.28")
TAGS = [
    Tag("cp311", "cp311", "manylinux_2_28_x86_64"),
    Tag("cp311", "abi3", "manylinux_2_17_x86_64"),
    Tag("py3", "none", "any"),
]
MARKERS = ["sys_platform == 'win32'", "python_version >= '3.9'", "'gpu' in extras", "'dev' not in dependency_groups"]


def file(name):
    return {"name": name, "url": f"https://example.invalid/{name}", "hashes": {"sha256": "0" * 64}}


def random_entry(chance):
    name, version = chance.choice(["alpha", "beta", "gamma", "delta", "a-b", "omega"]), chance.choice(["1", "2"])
    entry = {"name": name, "version": version}

    def stem():
        project = "other" if chance.random() < 0.03 else name.replace("-", "_")
        return f"{project}-{9 if chance.random() < 0.03 else version}"

    if chance.random() < 0.85:
        tags = chance.sample([*map(str, TAGS), "cp311-cp311-win_amd64"], chance.randint(1, 3))
        entry["wheels"] = [file(f"{stem()}-{tag}.whl") for tag in tags]
    if chance.random() < 0.5:
        entry["sdist"] = file(f"{stem()}.tar.gz")
    if chance.random() < 0.08:
        entry["vcs"] = {"type": "git", "url": f"https://example.invalid/{name}", "commit-id": "a" * 40}
    if chance.random() < 0.5:
        entry["marker"] = chance.choice(MARKERS)
    if chance.random() < 0.2:
        entry["requires-python"] = chance.choice([">=3.8", ">=3.11.5", ">=3.12"])
    return entry


def random_lock(chance):
    torch = {"name": "torch", "version": "2.8.0+cpu", "wheels": [file("torch-2.8.0+cpu-py3-none-any.whl")]}
    lock = {"lock-version": "1.0", "created-by": "tests"}
    optional = {
        "extras": ["gpu"],
        "dependency-groups": ["dev", "docs"],
        "default-groups": chance.choice([["dev"], []]),
        "requires-python": chance.choice([">=3.9", "==3.11.*", ">=3.10", "<3.11"]),
        "environments": chance.sample([*MARKERS[:2], "os_name == 'posix'"], chance.randint(1, 2)),
    }
    lock |= {key: value for key, value in optional.items() if chance.random() < 0.7}
    return lock | {"packages": [torch, *(random_entry(chance) for _ in range(chance.randint(0, 4)))]}


def test_locks():
    theirs = pytest.importorskip("packaging.pylock")
    outcomes = []
    for seed in range(600):
        chance = random.Random(seed)
        lock, extras, groups = random_lock(chance), chance.choice([[], [], ["gpu"]]), chance.choice([[], [], ["docs"]])
        try:
            selected = theirs.Pylock.from_dict(lock).select(
                environment=markers(PYTHON), tags=TAGS, extras=extras, dependency_groups=groups or None
            )
            expected = {source.url for _, source in selected}
        except (theirs.PylockValidationError, theirs.PylockSelectError):
            expected = None
        Path("pylock.toml").write_text(toml.lines(lock))
        try:
            ours = pylock.read(Path("pylock.toml"), PYTHON, extras, groups, {})
            direct = [line.split()[2] for line in ours.lines if " @ " in line]
            found = {link.urls[0] for link in ours.links} | {
                url.removeprefix("git+").partition("@")[0] for url in direct
            }
        except GpuSetupError:
            found = None
        assert found == expected, f"seed {seed}"
        outcomes.append(found is None)
    assert 100 < sum(outcomes) < 500


def test_dependency_groups():
    theirs = pytest.importorskip("packaging.dependency_groups")
    names, outcomes = ["dev", "Dev", "a_b", "a.b", "docs", "lint", "test"], []
    sound = ["plain", "tool[more]>=1; python_version > '3'"] * 6 + [{"include-group": name} for name in names]
    faulty = ["not one", 1, {"include-group": 1}, {"include-group": "dev", "more": 1}, {"other": "dev"}]
    for seed in range(600):
        chance = random.Random(seed)
        groups = {
            name: [chance.choice(faulty if chance.random() < 0.05 else sound) for _ in range(chance.randint(0, 3))]
            for name in chance.sample(names, chance.randint(1, 4))
        }
        if chance.random() < 0.05:
            groups["lint"] = "plain"
        wanted = chance.choice([*groups, *groups, "DEV"])
        try:
            expected = list(map(Requirement, theirs.resolve_dependency_groups(groups, wanted)))
        except Exception as error:  # a group of exceptions, which Python 3.10 has no class for
            assert error.exceptions
            expected = None
        try:
            found = pyproject.Pyproject(Path("pyproject.toml"), {"dependency-groups": groups}).group(wanted)
        except GpuSetupError:
            found = None
        assert found == expected, f"seed {seed}"
        outcomes.append(found is None)
    assert 100 < sum(outcomes) < 500


@pytest.mark.parametrize("marker", ['python_version ~= "3"', 'os_name ~= "posix"'])
def test_a_marker_that_cannot_be_evaluated_is_named(marker):
    Path("r.txt").write_text(f"plain\ntool; {marker}\n")
    reader = requirements_file.Reader({}, markers(PYTHON), None)
    reader.add_file("r.txt")
    with pytest.raises(GpuSetupError, match=r"r\.txt, line 2: the marker"):
        _ = reader.parsed


def test_such_a_marker_in_a_package_does_not_hold(install, venv):
    venv.put(wheels.wheel("odd", "1", requires=['absent; python_version ~= "3"', 'torch; python_version ~= "3"']))
    assert install("bare-server", "plain").changed
