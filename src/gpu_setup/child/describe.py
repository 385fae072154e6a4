"""Prints what gpu-setup needs to know of this interpreter, as JSON."""

import json
import os
import platform
import sys
import sysconfig


def glibc():  # type: () -> str
    try:
        return (getattr(os, "confstr")("CS_GNU_LIBC_VERSION") or "").partition(" ")[2]  # noqa: B009
    except (AttributeError, OSError, ValueError):
        return ""


def main():  # type: () -> None
    # Comments carry the types here, so that Python 2 can parse the file and reach this check.
    version = ".".join(map(str, sys.version_info[:3]))
    if sys.version_info < (3, 8):  # noqa: UP036 - the point is to answer on a Python that is too old
        print("\ngpu-setup:" + json.dumps({"too_old": version}))
        return
    paths = sysconfig.get_paths()
    here = os.path.dirname(os.path.abspath(__file__))
    facts = {
        "executable": sys.executable,
        "prefix": sys.prefix,
        "is_venv": sys.prefix != sys.base_prefix,
        "paths": paths,
        "sys_path": [path for path in sys.path if path and path != here],
        "version": version,
        "implementation": sys.implementation.name,
        "cache_tag": sys.implementation.cache_tag,
        "free_threaded": bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
        "bits": 64 if sys.maxsize > 2**32 else 32,
        "sys_platform": sys.platform,
        "machine": sysconfig.get_platform()[4:] if os.name == "nt" else platform.machine(),
        "glibc": glibc(),
    }
    print("\ngpu-setup:" + json.dumps(facts))


if __name__ == "__main__":
    main()
