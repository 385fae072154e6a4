"""A refusal says why the build that was asked for fails, and offers only what would work."""

import pytest
from support import replay

import gpu_setup


def refusal(here, *packages, **options):
    host = replay.named(here)
    with pytest.raises(gpu_setup.ResolutionError) as caught:
        gpu_setup.plan(gpu_setup.Options(packages=packages, offline=True, **options), host=host)
    return caught.value


@pytest.mark.parametrize(
    ("asked", "options", "cause", "offered", "not_offered"),
    [
        ("torch==2.8.0", {"python_version": "3.14"}, "no wheel for Python 3.14", "Python 3.9 to 3.13", "--cpu"),
        ("torch==2.3.1", {"gpu": ["RTX 5090"]}, "2.3.1 has no code for", "allow 2.7.0 to", "driver"),
        ("torch==2.16.0", {"gpu": ["H100"], "driver": "550"}, "needs NVIDIA driver 580", "update the", "Python"),
        ("torch==2.8.0 torchvision==0.22.0", {}, "is made for torch 2.7.0", "to allow 0.23.0", "--cpu"),
        ("torch==2.8.7", {}, "No release of torch", "change torch==2.8.7", "--cpu"),
        ("torchvision==0.8.9", {}, "No release of torchvision", "change torchvision", "--cpu"),
        ("torch==1.13.1", {}, "before 2.0", "change torch", "--cpu"),
        ("torch>2.9 torch<2.8", {}, "No torch meets", "change torch>2.9", "--cpu"),
        ("torch==2.16.0", {"backend": "cu118"}, "has no cu118 build", "leave out --backend", "Python"),
        ("torch==2.16.0+cu118", {}, "does not exist", "remove +cu118", "--backend"),
        ("torch==2.16.0", {"gpu": ["GTX 1070", "H100"]}, "no code for", "with --gpu 9.0", "--gpu 6.1"),
    ],
)
def test_each_fault_has_its_own_words(asked, options, cause, offered, not_offered):
    error = refusal("rtx-4080", *asked.split(), **options)
    assert cause in error.message and offered in error.fix and not_offered not in error.fix


@pytest.mark.parametrize(
    ("system", "words"), [('"glibc": "2.17"', "needs glibc 2.28"), ('"distro": "alpine", "glibc": null', "musl")]
)
def test_a_machine_files_c_library_is_named(tmp_path, system, words):
    (tmp_path / "m.json").write_text(f'{{"schema": 1, "os": "linux", "arch": "x86_64", "gpus": [], {system}}}')
    assert words in refusal("bare-server", "torch==2.7.0", machine=[tmp_path / "m.json"]).message
