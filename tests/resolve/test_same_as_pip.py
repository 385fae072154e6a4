"""On random small indexes we install the files that real pip would, but for torch's build.

A package's later versions only raise its floors, so there is one best answer, which any resolver must reach.
"""

import json
import random
from pathlib import Path
from urllib.parse import unquote

import pytest
from support import wheels
from support.venvs import linux_only

import gpu_setup

NAMES = [f"pkg{letter}" for letter in "abcdef"]
TAGS = ["py3-none-any", "py3-none-manylinux_2_5_x86_64", "py3-none-manylinux_2_17_x86_64", "py3-none-win_amd64"]
OF_BUILD = ["torch", "torch[more]", "nvidia-cudnn-cu13[tools]", "nvidia-loose<3"]
MARKERS = ["", "", "", '; extra == "more"', '; sys_platform == "win32"', '; python_version >= "3"']


def random_wheel(name, version, requires, tag):
    return wheels.wheel(name, version, {f"{name}.py": f"{version} {tag}"}, requires, ["more"], tag)


def publish(chance, index, other):
    """Each file goes to the default index, an extra one, a folder of links, or several of them."""
    Path("links").mkdir()
    for position, name in enumerate(NAMES):
        pool = [f"{later}{chance.choice(['', '', '[more]'])}" for later in NAMES[position + 1 :]] + OF_BUILD
        pool += ["torchvision"] * (position < 3)  # the build's extras need the later ones, and never a companion
        needs = [(need, chance.choice(MARKERS)) for need in chance.sample(pool, chance.randint(0, 3))]
        floor = 1
        for version in ("1", "2", "3", "4rc1")[: chance.randint(1, 4)]:
            floor += chance.random() < 0.3
            requires = [f"{need}{f'>={floor}' if need.startswith('pkg') else ''}{marker}" for need, marker in needs]
            for tag in TAGS[: version == "1"] + chance.sample(TAGS, chance.randint(1, 3)):
                filename, body = random_wheel(name, version, requires, tag)
                places = chance.sample(["default", "default", "extra", "extra", "links"], chance.randint(1, 2))
                if "default" in places:
                    index.add("simple", (filename, body))
                if "extra" in places:
                    other.add("extra", (filename, body))
                if "links" in places:
                    Path("links", filename).write_bytes(body)


def publish_build(chance, index):
    """It is the only one, so that ours is the build that pip is given."""
    for shelf, files in index.shelves.items():
        index.shelves[shelf] = {name: files[name] for name in files if shelf == "whl/cu132" or "torch" not in name}
    tools = [f'{chance.choice(NAMES[3:])}; extra == "tools"', 'nvidia-loose==1; extra == "tools"']
    index.add("simple", *(wheels.wheel("nvidia-loose", version) for version in "123"))
    index.add("simple", wheels.wheel("nvidia-cudnn-cu13", "9.1", requires=tools, extras=["tools"]))
    needs = ["nvidia-cudnn-cu13==9.1", "nvidia-loose", f'{chance.choice(NAMES[3:])}; extra == "more"']
    torch = wheels.torch("2.16.0+cu132", ("80",), needs, extras=["more"])
    index.add("whl/cu132", torch)


def of_pip(venv, index, words):
    """The file of each package that pip would install, or None if it finds no solution."""
    build = [word for project in ("torch", "torchvision") for word in ("-f", f"{index.url}/whl/cu132/{project}/")]
    done = venv.pip("install", "-q", "--dry-run", "--report=-", "torch==2.16.0+cu132", *build, *words, check=False)
    if done.returncode:
        assert "No matching distribution" in done.stderr or "ResolutionImpossible" in done.stderr, done.stderr
        return None
    return {unquote(item["download_info"]["url"]).rpartition("/")[2] for item in json.loads(done.stdout)["install"]}


def installed_files(venv):
    tags = {
        folder: (folder / "WHEEL").read_text().rpartition("Tag: ")[2].strip()
        for folder in venv.site.glob("*.dist-info")
    }
    return {f"{folder.stem}-{tag}.whl" for folder, tag in tags.items()}


@linux_only("pip goes by the real system's tags")
@pytest.mark.parametrize("seed", [*range(10), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(10, 80))])
def test_we_install_what_pip_would(install, index, other, venv, seed):
    chance = random.Random(seed)
    other.add("extra")
    publish(chance, index, other)
    publish_build(chance, index)
    named = chance.sample(NAMES[:4], chance.randint(1, 3))
    wanted = [f"{name}{chance.choice(['', '[more]'])}{chance.choice(['', '', '<3', '==1'])}" for name in named]
    expected = of_pip(venv, index, [*wanted, "--extra-index-url", f"{other.url}/extra", "-f", "links"])
    sources = {"extra_index_url": f"{other.url}/extra", "find_links": "links", "no_verify": True}
    if chance.random() < 0.3:
        install("rtx-4080", no_verify=True)
    if expected is None:
        with pytest.raises(gpu_setup.ResolutionError):
            install("rtx-4080", *wanted, **sources)
    else:
        install("rtx-4080", *wanted, **sources)
        assert installed_files(venv) == expected


@linux_only("the platform's wheel is Linux's")
@pytest.mark.parametrize("partial", ["generic wheel", "sdist that fails"])
def test_a_partial_mirror_does_not_hide_the_platforms_wheel(install, index, other, venv, partial):
    generic = wheels.wheel("sound", "1")
    other.add("extra", generic if partial == "generic wheel" else wheels.sdist("sound", "1", generic, ["absent"]))
    index.add("simple", wheels.wheel("sound", "1", {"libsound.so": ""}, tag=TAGS[2]))
    install("bare-server", "sound", extra_index_url=f"{other.url}/extra")
    assert (venv.site / "libsound.so").exists() and not any(venv.site.glob("sound-*/direct_url.json"))
