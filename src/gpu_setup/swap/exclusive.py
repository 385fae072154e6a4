"""One run at a time in an environment."""

import contextlib
from collections.abc import Iterator

from gpu_setup.environment import state
from gpu_setup.environment.interpreter import Environment, check_changeable
from gpu_setup.model.errors import InstallError
from gpu_setup.model.fix import command
from gpu_setup.model.progress import Reporter
from gpu_setup.pin import pin
from gpu_setup.recovery import folder_lock, journal
from gpu_setup.system import files


def _recover(environment: Environment, reporter: Reporter) -> None:
    recovery = journal.recover(str(environment.home))
    if recovery == "undone":
        reporter.notice("An earlier install was cut off; what it had begun is undone.")
    elif recovery == "overtaken":
        reporter.notice("An earlier install was cut off, and the environment has been mended since. That stays.")
        for name in (state.FILE, pin.CONSTRAINTS):  # they would call for the build from before the repair
            (environment.home / name).unlink(missing_ok=True)


@contextlib.contextmanager
def exclusive(environment: Environment, reporter: Reporter) -> Iterator[None]:
    """Holds the environment: whole and with an empty work folder at the start, and tidy at the end."""

    def say_waiting() -> None:
        reporter.notice("Waiting for another gpu-setup in this environment.")

    check_changeable(environment)
    with folder_lock.held(str(files.folder(environment.site)), say_waiting, inherited=True):
        home = str(environment.home)
        try:
            _recover(environment, reporter)
        except journal.UnreadableJournal as error:
            fix = f"Upgrade gpu-setup; or delete {home} and run: " + command("install", "--reinstall")
            raise InstallError("interrupted-install", f"An earlier install cannot be undone: {error}.", fix) from None
        try:
            files.folder(environment.work)
            yield
        except BaseException:
            reporter.status("Cleaning up")  # a half-made stage can take seconds to delete
            raise
        finally:
            journal.recover(home)
