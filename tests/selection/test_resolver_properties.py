"""The resolver's promise, against a second and plainer reading of the catalog."""

from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet

from gpu_setup.catalog import known
from gpu_setup.model import Gpu, Machine, NvidiaDriver, Python
from gpu_setup.selection.constraints import BuildConstraints, Pin
from gpu_setup.selection.rank import rank
from gpu_setup.selection.select import select
from gpu_setup.text import numbers

BUILDS = known.builds("linux_x86_64")
FLOORS = {11: 450, 12: 525, 13: 580}
POSES_AS = {"gfx1031": "gfx1030", "gfx1032": "gfx1030", "gfx1034": "gfx1030"}
CAPABILITIES = ["3.5", "3.7", "5.2", "6.1", "7.0", "7.5", "8.0", "8.6", "8.9", "9.0", "10.0", "10.3", "12.0"]
TARGETS = ["gfx803", "gfx900", "gfx906", "gfx90a", "gfx942", "gfx1010", "gfx1030", "gfx1100", "gfx1201", *POSES_AS]
cards = st.one_of(
    st.lists(st.sampled_from(CAPABILITIES), min_size=1, max_size=3),
    st.lists(st.sampled_from(TARGETS), min_size=1, max_size=3),
)


def has_code(build, archs, driver):
    if archs[0].startswith("gfx"):
        broken = (
            {"gfx900", "gfx906"}
            if (6, 4) <= build.toolkit < (7, 3)
            else {"gfx900"}
            if build.toolkit == (6, 0)
            else set()
        )
        posed = {POSES_AS.get(arch, arch) for arch in archs}
        working = set(build.targets) - broken
        return set(archs) <= working or (len(posed) == 1 and posed <= working)
    if build.backend != "cuda" or (driver and numbers(driver)[0] < FLOORS[build.toolkit[0]]):
        return False
    return all(any(sm[:-1] == arch[:-2] and sm[-1] <= arch[-1] for sm in build.targets) for arch in archs)


@settings(max_examples=300)
@given(
    cards,
    st.sampled_from([None, "470.256.02", "535.104.05", "570.86.15", "580.95.05", "615.10"]),
    st.sampled_from(["3.9", "3.11", "3.13", "3.14"]),
    st.sampled_from(["", "<2.9", "==2.5.1", ">=2.12", "~=2.7.0"]),
)
def test_the_choice_runs_and_nothing_newer_would(archs, driver, version, limit):
    gpus = tuple(
        Gpu("amd" if arch.startswith("gfx") else "nvidia", f"card {n}", arch, attached=True)
        for n, arch in enumerate(archs)
    )
    machine, python = Machine("linux", "x86_64", gpus, nvidia=NvidiaDriver(driver)), Python(version, "linux_x86_64")
    selection = select(machine, BUILDS, python)
    assert sorted(gpu.name for gpu in (*selection.gpus, *(unused.gpu for unused in selection.unused))) == [
        g.name for g in gpus
    ]
    if any(has_code(build, archs, None) for build in BUILDS):
        assert selection.gpus == gpus
    if not selection.gpus:
        assert not any(has_code(build, [arch], None) for build in BUILDS for arch in archs)
        return
    served = [gpu.arch for gpu in selection.gpus]
    on_present = [b for b in BUILDS if version in b.pythons and has_code(b, served, driver)]
    assert not (selection.driver_too_old and on_present)
    fitting = [
        b
        for b in BUILDS
        if version in b.pythons and b.version in SpecifierSet(limit) and has_code(b, served, selection.driver)
    ]
    fits = rank(BUILDS, BuildConstraints(machine, selection, python, (Pin("torch", SpecifierSet(limit), "test"),))).fits
    assert {fit.build for fit in fits} == set(fitting)
    if fits:
        assert numbers(fits[0].build.version)[:2] == max(numbers(build.version)[:2] for build in fitting)
        rivals = [fit for fit in fits if numbers(fit.build.version)[:2] == numbers(fits[0].build.version)[:2]]
        assert not fits[0].doubts or all(fit.doubts for fit in rivals)
