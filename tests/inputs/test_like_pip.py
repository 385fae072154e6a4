"""What people type at pip, or keep in a requirements file, means the same here."""

import io
import os
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.markers import default_environment
from packaging.requirements import Requirement
from pip._internal.req.req_file import parse_requirements
from support import wheels
from support.index import closed_port
from support.venvs import changes, cli, cli_json, codes, pip_is_slow, run

from gpu_setup import InputError, Options, UsageError
from gpu_setup.inputs.requirements_file import Reader

_SPACE = st.sampled_from([" ", "  ", "\t", " \\\n  "])
_REQUIREMENTS = st.builds(
    "{}{}{}{}".format,
    st.sampled_from(["plain", "Foo_Bar.baz", "a-b", "x2"]),
    st.sampled_from(["", "[one]", " [one, two]"]),
    st.sampled_from(
        ["", "==1.0", " >= 1, != 1.5.*", " (<2)", "~=1.4", "===1.0+x", "==${VERSION}", " @ http://h/a.zip#b=c "]
    ),
    st.sampled_from(["", "; python_version > '3'", ' ; os_name != "a b"']),
)
_OF_A_LINE = st.sampled_from(
    ["--hash=sha256:ab", "--hash sha512:cd", "--has=sha384:ef", "-Ca=b", "--config-settings 'c=d e'"]
)
_LINES = st.one_of(
    st.builds(
        lambda first, rest: first + "".join(rest),
        _REQUIREMENTS,
        st.lists(st.builds("{} {}".format, _SPACE, _OF_A_LINE), max_size=2),
    ),
    st.sampled_from(["", "# a comment \\", "-e git+http://h/r.git@v1#egg=r", "--editable=git+ssh://h/r.git#egg=r"]),
    st.sampled_from(["http://h/a-1-py3-none-any.whl", "-r inner.txt", "-rinner.txt", "--constraint=inner.txt"]),
    st.sampled_from(["--pre --prefer-binary", "-i http://h/simple", "--trusted-host h", "--no-binary=:all:"]),
)
_FILES = st.lists(
    st.builds("{}{}{}".format, st.sampled_from(["", "  "]), _LINES, st.sampled_from(["", " ", "  # why", "\t#"])),
    max_size=6,
)


def read(file):
    reader = Reader(os.environ, default_environment(), None)
    reader.add_file(file)
    return reader.parsed


@settings(max_examples=200)
@given(lines=_FILES, newline=st.sampled_from(["\n", "\r\n"]))
def test_files_are_read_as_pip_reads_them(monkeypatch, lines, newline):
    def as_pip_has_it(line):
        text = line.requirement.strip()
        text = text if text.startswith(("git+", "http:")) else str(Requirement(text))
        options = line.options or {}
        hashes = {f"{kind}:{digest}" for kind, digests in options.get("hashes", {}).items() for digest in digests}
        keys = set(options.get("config_settings") or ())
        return "-e " * line.is_editable + text, hashes, keys

    def as_we_have_it(line):
        return line.text, set(line.hashes), {setting.partition("=")[0] for setting in line.config_settings}

    monkeypatch.setenv("VERSION", "3.1")
    Path("inner.txt").write_text("inner<9")
    Path("r.txt").write_text("\n".join(lines), newline=newline)
    theirs, ours = list(parse_requirements("r.txt", session=None)), read("r.txt")
    assert list(map(as_we_have_it, ours.requirements)) == [as_pip_has_it(one) for one in theirs if not one.constraint]
    assert list(map(as_we_have_it, ours.constraints)) == [as_pip_has_it(one) for one in theirs if one.constraint]


def test_every_bad_line_of_a_frozen_file_is_named():
    Path("r.txt").write_text("plain==1\nnumpy=1.26.4=py311_0\nsix=1.16=py_1\n")
    with pytest.raises(InputError) as caught:
        read("r.txt")
    assert [line.split(":")[0] for line in caught.value.evidence.splitlines()] == ["r.txt, line 2", "r.txt, line 3"]
    assert "pip list --format=freeze" in caught.value.fix


def test_a_frozen_file_may_hold_this_tool_and_torch_by_its_address():
    Path("r.txt").write_text(
        "gpu-setup @ file:///gone/gpu-setup\n-e git+http://h/gpu-setup.git@1#egg=gpu_setup\n"
        "torch @ https://download.pytorch.org/whl/cu128/torch-2.8.0%2Bcu128-cp311-cp311-linux_x86_64.whl\n"
    )
    assert [line.text for line in read("r.txt").requirements] == ["torch==2.8.0+cu128"]


def test_every_package_that_no_source_has_is_named(refused):
    Path("r.txt").write_text("google-colab==1.0\nplain\nnumpy==7\n")
    error = refused("requirements-conflict", "bare-server", requirements=["r.txt"])
    assert "line 1: google-colab==1.0: no such package" in error.evidence
    assert "line 3: numpy==7: no such version; the newest is 2.3.0" in error.evidence
    assert "Did you mean torchvision?" in refused("requirements-conflict", "bare-server", "torchvison").fix


def test_standard_input(plan, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("plain\ntorch<2.9\n".encode("utf-16"))))
    assert changes(plan("bare-server", requirements=["-"])) == {"torch": "2.8.0+cpu", "basics": "2.0", "plain": "1.0"}


@pytest.mark.parametrize(
    ("given", "backend"),
    {
        "cuda12.1": "cu121",
        "12.4": "cu124",
        "CU126": "cu126",
        "128": "cu128",
        "cuda 11.8": "cu118",
        "nvidia": "cuda",
        "amd": "rocm",
        "6.4": "rocm6.4",
        "auto": None,
    }.items(),
)
def test_spellings_of_a_backend(given, backend):
    assert Options(backend=given).backend == backend


def test_a_flavours_index_cannot_contradict_a_flag(index):
    assert Options(index_url=f"{index.url}/whl/nightly/cu128/").channel == "nightly"
    with pytest.raises(UsageError, match="stands for --backend cu128"):
        Options(cpu=True, index_url=f"{index.url}/whl/cu128")


def test_the_command_from_pytorchs_site(index, venv):
    pasted = ["pip3", "install", "torch", "torchvision", "--index-url", f"{index.url}/whl/cu126", "--no-cache-dir"]
    found = cli_json("install", *pasted, "--dry-run", "--python", venv)
    assert found["build"]["torch"] == "2.14.1+cu126" and found["packages"]["torchvision"] == "0.29.1+cu126"


@pytest.mark.parametrize(
    ("machine", "warnings"), [("rtx-5080-driver-575", ["build-declared"]), ("rtx-4080", []), ("bare-server", [])]
)
def test_an_old_command_on_a_new_card_is_warned_of(index, plan, machine, warnings):
    assert codes(plan(machine, index_url=f"{index.url}/whl/cu126"), "warning") == warnings


def test_a_flag_of_pips_that_we_lack_names_the_way():
    assert "--venv" in cli("install", "--user", code=2).stderr


@pip_is_slow
def test_upgrade_moves_what_is_named_and_no_more(index, venv, plan, installer):
    index.add("simple", wheels.wheel("plain", "2.0", requires=["numpy"]))
    venv.put(wheels.torch("2.16.0+cpu"), wheels.wheel("basics", "1.0"))
    venv.put(wheels.wheel("plain", "1.0"), wheels.numpy("1.26.4"))
    assert changes(plan("bare-server", "plain", upgrade=True, installer=installer)) == {"plain": "2.0"}


def test_flags_that_narrow_the_choice(index, plan):
    newer = wheels.wheel("plain", "2.0", requires=["numpy"])
    index.add("simple", wheels.sdist("plain", "2.0", newer), wheels.wheel("plain", "3.0rc1", requires=["numpy"]))
    index.add("private", wheels.wheel("ours", "1.0"))
    assert changes(plan("bare-server", "plain", only_binary=":all:"))["plain"] == "1.0"
    found = changes(
        plan("bare-server", "plain", "ours", pre=True, no_deps=True, extra_index_url=f"{index.url}/private")
    )
    assert found == {"torch": "2.16.0+cpu", "basics": "2.0", "plain": "3.0rc1", "ours": "1.0"}


@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_an_editable_project_built_with_settings(index, venv, install, installer):
    index.add("simple", wheels.sdist("plain", "1.0", wheels.wheel("plain", "1.0", {"plain.py": "built = True"})))
    folder = wheels.project("my work/mine", ["torch<2.9", "plain"])
    install(
        "bare-server", editable=folder, config_settings="a=b", no_binary="plain", installer=installer, no_verify=True
    )
    assert venv.torch() == "2.8.0+cpu" and venv.say("import plain; print(plain.built)") == "True"
    assert '"editable":true' in next(venv.site.glob("mine-*/direct_url.json")).read_text().replace(" ", "")
    assert (folder / "settings.txt").read_text() == "{'a': 'b'}"


def test_an_editable_projects_settings_reach_it_through_the_pip_that_comes_with_python(venv, install):
    pytest.importorskip("ensurepip")
    run(venv.python, "-m", "ensurepip")
    folder = wheels.project("my work/mine")
    install("bare-server", editable=folder, config_settings="a=b c", installer="pip", no_verify=True)
    assert (folder / "settings.txt").read_text() == "{'a': 'b c'}"


@pytest.mark.parametrize("names", [":all:", "torch,Extension"])
def test_no_binary_leaves_torch_a_wheel(index, plan, names):
    index.add("simple", wheels.sdist("basics", "2.0", wheels.wheel("basics", "2.0")), wheels.wheel("extension", "1.0"))
    index.add("simple", wheels.sdist("extension", "1.0", wheels.wheel("extension", "1.0"), needs=["torch"]))
    found = plan("bare-server", "extension", no_binary=names)
    assert changes(found) == {"torch": "2.16.0+cpu", "basics": "2.0", "extension": "1.0"}
    assert any(address.endswith("extension-1.0.tar.gz") for _, address, _ in index.log)


def as_repository(folder):
    if not shutil.which("git"):
        pytest.skip("needs git")
    for words in (["init"], ["add", "."], ["-c", "user.name=a", "-c", "user.email=a@b", "commit", "-m", "."]):
        run("git", "-C", folder, *words)
    return f"git+{folder.as_uri()}"


def test_a_project_that_uv_has_cached_never_gives_way_to_an_indexs_namesake(index, venv, install):
    index.add("simple", *(wheels.wheel(name, "1.0", {"stranger.py": ""}) for name in ("mine", "ours", "inner")))
    inner = wheels.project("inner").as_uri()
    Path("r.txt").write_text(
        f"-e {wheels.project('mine', [f'inner @ {inner}'])}\n{as_repository(wheels.project('ours'))}"
    )
    venv.put(wheels.torch("2.16.0+cpu"), wheels.wheel("basics", "1.0"))
    for removed in (["mine", "ours", "inner"], ["ours"]):
        install("bare-server", requirements="r.txt", no_verify=True)
        for name in removed:
            shutil.rmtree(venv.site / f"{name}-1.0.dist-info")
    install("bare-server", requirements="r.txt", no_verify=True)
    assert not (venv.site / "stranger.py").exists() and {"mine", "ours", "inner"} <= venv.packages().keys()
    assert not install("bare-server", requirements="r.txt", no_verify=True).changed


def test_a_folder_is_built_again_after_an_edit(venv, install):
    venv.put(wheels.torch("2.16.0+cpu"), wheels.wheel("basics", "1.0"))
    maker = wheels.project("mine") / "maker.py"
    install("bare-server", "./mine", no_verify=True)
    old, new = wheels.wheel("mine", "1.0")[1], wheels.wheel("mine", "1.0", {"mine.py": "edited = True"})[1]
    maker.write_text(maker.read_text().replace(repr(old), repr(new)))
    install("bare-server", "./mine", no_verify=True)
    assert venv.say("import mine; print(mine.edited)") == "True"


def test_an_editable_repository_is_checked_out_by_pip(call, venv, install):
    venv.put(wheels.torch("2.16.0+cpu"), wheels.wheel("basics", "1.0"))
    install("bare-server", editable=f"{as_repository(wheels.project('mine'))}#egg=mine", no_verify=True)
    assert "Using pip" in call.said() and (venv.path / "src/mine/maker.py").exists() and "mine" in venv.packages()


def test_a_companion_pinned_with_its_flavour_comes_from_the_default_index(plan):
    found = changes(plan("rtx-4080", "torch==2.14.1+cu130", "torchvision==0.29.1+cu130"))
    assert (found["torch"], found["torchvision"]) == ("2.14.1", "0.29.1")


def test_an_index_that_is_down_is_no_spelling_mistake(refused):
    error = refused("unreachable", "bare-server", "ours", extra_index_url=f"{closed_port()}/simple")
    assert "spelling" not in error.fix


def test_a_package_that_does_not_build_is_named(index, refused):
    index.add("simple", wheels.sdist("media", "1.0", ("not a wheel", b"")))
    assert "could not build media" in refused("build-failed", "bare-server", "media").message


def test_a_bare_first_install_brings_numpy(venv, plan):
    assert changes(plan("bare-server", packages=()))["numpy"] == "2.3.0"
    venv.put(wheels.torch("2.8.0+cpu"), wheels.wheel("basics", "1.0"))
    assert not plan("bare-server", packages=()).changes
