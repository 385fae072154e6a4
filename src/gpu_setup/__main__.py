"""The entry point. Standard library only, since a killed install may have taken one of our dependencies away."""

import os
import sys


def _undo_own_environment() -> bool:
    import sysconfig

    from gpu_setup.recovery import folder_lock, journal

    site = sysconfig.get_path("platlib")
    home = journal.home(sys.prefix, site)
    if not journal.pending(home):
        return False
    with folder_lock.held(site):
        journal.recover(home)
    return True


def _forget_working_folder() -> None:
    """`python -m` puts it first on sys.path, where a project's own packaging/ or click.py would hide ours."""
    is_added = not (sys.flags.isolated or getattr(sys.flags, "safe_path", False))
    if is_added and os.path.isdir(sys.path[0]) and os.path.samefile(sys.path[0], os.curdir):
        del sys.path[0]


def main(*, is_module: bool = False) -> None:
    """`is_module` is true under `python -m gpu_setup`, and false for the `gpu-setup` command."""
    if is_module:
        _forget_working_folder()
    try:
        from gpu_setup.cli.main import run

        sys.exit(run(sys.argv[1:], is_module=is_module))
    except KeyboardInterrupt:
        print("Stopped  Nothing was changed.", file=sys.stderr)  # the command line was still loading
        sys.exit(130)
    except ImportError:
        if not _undo_own_environment():
            raise
    import subprocess

    print("An earlier install was cut off; what it had begun is undone.", file=sys.stderr)
    sys.exit(subprocess.call([sys.executable, *sys.orig_argv[1:]]))


if __name__ == "__main__":
    main(is_module=True)
