"""An old repository on a new card."""

from pathlib import Path

import pytest
from support import binaries, wheels
from support.venvs import changes, codes

NEW_CARD = "rtx-5080-driver-575"


def test_the_refusal_names_the_flag_and_the_flag_works(call, venv, install, refused):
    Path("r.txt").write_text("torch==2.3.1\ntorchvision==0.18.1\nnvidia-cudnn-cu12==8.9\nancient\nnumpy==1.26.4\n")
    assert "--unpin" in refused("pin-conflict", NEW_CARD, requirements="r.txt").fix
    result = install(NEW_CARD, requirements="r.txt", unpin=True)
    assert venv.torch() == "2.8.0+cu128"
    assert venv.packages().items() >= {"torchvision": "0.23.0+cu128", "ancient": "1.0", "numpy": "1.26.4"}.items()
    said = "\n".join([call.said(), *(finding.message for finding in result.findings)])
    assert all(pin in said for pin in ("torch==2.3.1", "torchvision==0.18.1", "torch<2.3"))
    assert not install(NEW_CARD, requirements="r.txt", unpin=True).changed


def test_a_pin_in_a_dependency_alone(index, plan, refused):
    index.add("simple", wheels.wheel("old", "1.0", requires=["torch==2.2.2", "torchvision==0.17.2"]))
    assert "--unpin" in refused("pin-conflict", NEW_CARD, "old").fix
    found = changes(plan(NEW_CARD, "old", unpin=True))
    assert (found["torch"], found["torchvision"], found["old"]) == ("2.8.0+cu128", "0.23.0+cu128", "1.0")


@pytest.mark.parametrize(("pin", "torch"), [("torch==2.14.1", "2.14.1+cpu"), ("torch==1.13.1", "2.2.2+cpu")])
def test_a_pin_that_can_hold_stays_and_another_moves_least(plan, pin, torch):
    assert plan("bare-server", pin, unpin=True).build.torch == torch


def test_the_refusal_leaves_out_a_pin_that_is_not_at_fault(refused):
    message = refused("pin-conflict", NEW_CARD, "torch>=2.1", "torch==2.3.1").message
    assert "torch==2.3.1" in message and ">=2.1" not in message


@binaries.needs_cc
def test_an_extension_compiled_for_the_old_torch_is_warned_of(shelves, plan):
    shelves.add("simple", binaries.package("fast", "1.0", "libc10.so", requires=["torch==2.2.2"]))
    assert codes(plan(NEW_CARD, "fast", unpin=True), "warning") == ["extension-mismatch"]


def test_no_way_out_is_offered_that_was_just_tried(refused):
    assert "--backend" not in refused("pin-flavour", "bare-server", "torch==2.1.0+cu118", gpu="RTX 5090").fix
    assert "for cu118" in refused("pin-conflict", "bare-server", backend="cu118", gpu="RTX 5090").message
    assert "versions of the other packages" in refused("pin-conflict", NEW_CARD, "ancient").fix


def test_torch_1(refused):
    error = refused("pin-conflict", "gtx-1070", "torch==1.13.1")
    assert "2.0" in error.message and "--unpin" in error.fix and "pip install" in error.fix
