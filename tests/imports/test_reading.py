"""What a failed import says is missing."""

from types import SimpleNamespace

from gpu_setup.imports import failure
from gpu_setup.imports.children import Outcome, Raised
from gpu_setup.imports.statements import Statement


def test_every_lack_in_one_message_counts():
    message = "Tried both: cannot import name 'old' from 'toolbox'; No module named 'spare'"
    outcome = Outcome((Raised("RuntimeError", message, ("app",)),))
    owners = SimpleNamespace(of={"app": "app", "toolbox": "toolbox"}.get)
    read = failure.read(Statement("app", "app", (), is_main=True), "1.0", outcome, owners)
    assert [(one.label, one.provider) for one in read.missing] == [("toolbox.old", "toolbox"), ("spare", None)]
