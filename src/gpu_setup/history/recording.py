"""Records a set of packages that has passed its check."""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import replace

from gpu_setup.environment.interpreter import Environment
from gpu_setup.environment.inventory import Inventory
from gpu_setup.history import history, package_set
from gpu_setup.history.history import History
from gpu_setup.history.package_set import File, PackageSet
from gpu_setup.model import Verification
from gpu_setup.system import files


def failing(verification: Verification) -> set[str]:
    return {check.name for check in (*verification.packages, *verification.imports) if check.has_failed}


def _is_ours_to_write(environment: Environment) -> bool:
    """After `sudo gpu-setup doctor`, a folder of root's would keep the environment's owner from installing."""
    is_others = hasattr(os, "geteuid") and os.stat(environment.site).st_uid != os.geteuid()
    return not environment.managed and (environment.home.is_dir() or not is_others)


def _with(earlier: History, current: PackageSet, failed: set[str], known: Mapping[str, File]) -> History:
    new = current.with_files(known, earlier.sets)
    new = replace(new, has_passed=True, failing=tuple(sorted(failed)))
    return earlier if earlier.sets and replace(earlier.sets[-1], time=new.time) == new else earlier.ending_in(new)


def _write(later: History, earlier: History, environment: Environment) -> None:
    if later != earlier:
        files.write_text(history.path_in(environment), later.dumps())


def after_check(inventory: Inventory, verification: Verification | None) -> None:
    """For `verify` and `doctor`. A package that has never worked here does not spoil the set."""
    environment = inventory.environment
    if verification is None or not verification.ok:
        return
    with contextlib.suppress(OSError):  # a check must work in an environment that cannot be written
        earlier, failed = history.read(environment), failing(verification)
        last = earlier.last_passed
        is_at_rest = not environment.work.exists() and Inventory(environment).fingerprint == inventory.fingerprint
        is_writable = _is_ours_to_write(environment) and not earlier.is_from_newer_release
        if is_at_rest and is_writable and failed.issubset(last.failing if last else ()):
            _write(_with(earlier, package_set.of(inventory), failed, {}), earlier, environment)


def after_install(
    left: PackageSet, after: Inventory, verification: Verification | None, known: Mapping[str, File]
) -> None:
    """A new package may fail, since the user has been told. With no history yet, the set that was `left` begins one."""
    earlier = history.read(after.environment)
    if verification is None or not verification.ok or earlier.is_from_newer_release:
        return
    last, failed = earlier.last_passed, failing(verification)
    if last and not failed.isdisjoint(last.by_name.keys() - set(last.failing)):
        return
    later, current = earlier, package_set.of(after)
    if not left.is_same(current):
        later = earlier.moving_on() if earlier.sets or not left.torch else earlier.leaving(left)
    tried = {check.name for check in (*verification.packages, *verification.imports)}
    failed |= (after.by_name.keys() & last.failing) - tried if last else set()
    _write(_with(later, current, failed, known), earlier, after.environment)
