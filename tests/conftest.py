import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from support import catalog, posing, replay
from support.facts import commands_without_flags
from support.index import Index, closed_port, point_vendors_at, stock
from support.stack import shelves, table  # noqa: F401 - fixtures
from support.venvs import Venv

import gpu_setup
from gpu_setup.index import github
from gpu_setup.verifier import run

catalog.use()
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
_THEIRS = ("PIP_", "UV_", "GPU_SETUP_", "CONDA_", "VIRTUAL_ENV", "XDG_", "HSA_", "LD_", "PYTHONPATH")
_TRUST = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR")


@pytest.fixture(scope="session")
def users_variables():
    """The variables as they were before any test cleared them, for fetching through the user's own pip."""
    return dict(os.environ)


@pytest.fixture(autouse=True)
def isolated(users_variables, monkeypatch, tmp_path):
    """No setting of this machine leaks in, and every index is a closed port until a test opens one."""
    for name in list(os.environ):
        if name.startswith(_THEIRS) or name in _TRUST or name.lower().endswith(("_proxy", "_visible_devices")):
            monkeypatch.delenv(name)
    nowhere = closed_port()
    point_vendors_at(monkeypatch, nowhere)
    for name, value in {
        "PIP_CONFIG_FILE": os.devnull,
        "UV_NO_CONFIG": "1",
        "PIP_INDEX_URL": f"{nowhere}/simple",
        "GPU_SETUP_MIRROR": f"{nowhere}/whl",
        "GPU_SETUP_CACHE_DIR": tmp_path / "cache",
        "UV_CACHE_DIR": tmp_path / "uv-cache",
        "PIP_CACHE_DIR": tmp_path / "pip-cache",
        "UV_HTTP_RETRIES": "0",
        "PIP_RETRIES": "0",
    }.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(github, "API", nowhere)
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")


@pytest.fixture
def index(monkeypatch, request):
    """A stocked index that stands for the default one and the vendors'; the command line has it as its mirror."""
    if not request.node.get_closest_marker("native"):
        posing.in_test(monkeypatch)
    server = Index()
    stock(server)
    point_vendors_at(monkeypatch, server.url)
    monkeypatch.setenv("PIP_INDEX_URL", f"{server.url}/simple")
    monkeypatch.setenv("GPU_SETUP_MIRROR", f"{server.url}/whl")
    yield server
    server.stop()


@pytest.fixture
def other():
    server = Index()
    yield server
    server.stop()


@pytest.fixture
def venv(tmp_path):
    return Venv(tmp_path / "an env")


@pytest.fixture
def standin(monkeypatch):
    monkeypatch.setenv("REAL_COMPUTE", run.SCRIPT)
    monkeypatch.setattr(run, "SCRIPT", str(Path(__file__).parent / "support/standin_compute.py"))


@pytest.fixture
def call(index, venv, standin, monkeypatch):
    """Calls a function of the API on a simulated machine, and keeps what it reported in `call.said`."""

    def call(function, machine, /, *packages, **options):
        host = replay.named(machine) if isinstance(machine, str) else machine
        call.events.clear()
        monkeypatch.setenv("STANDIN_CARDS", " ".join(card["arch"] for card in host.cards))
        monkeypatch.setenv("STANDIN_DRIVER", host.spec.get("driver", "999").partition(".")[0])
        # Most tests are about torch's build, so they name it: a bare request would bring NumPy too.
        packages = packages or (() if options.keys() & {"requirements", "editable", "group", "project"} else ("torch",))
        return function(
            gpu_setup.Options(**{"python": venv, "packages": packages} | options), call.events.append, host=host
        )

    call.events = []
    call.said = lambda: "\n".join(event.message for event in call.events)
    return call


@pytest.fixture
def install(call):
    return lambda *arguments, **options: call(gpu_setup.install, *arguments, **options)


@pytest.fixture
def plan(call):
    return lambda *arguments, **options: call(gpu_setup.plan, *arguments, **options)


@pytest.fixture
def doctor(call):
    return lambda *arguments, **options: call(gpu_setup.diagnose, *arguments, **options)


@pytest.fixture
def refused(install, venv):
    """Expects an install to fail with this code, and to leave the environment exactly as it was."""

    def refused(code, *arguments, **options):
        before = venv.snapshot()
        with pytest.raises(gpu_setup.GpuSetupError) as caught:
            install(*arguments, **options)
        assert caught.value.code == code, f"{caught.value}\n{caught.value.evidence}"
        assert caught.value.fix and not commands_without_flags(caught.value.fix)
        assert venv.snapshot() == before
        return caught.value

    return refused


@pytest.fixture
def pip_files(monkeypatch, tmp_path):
    """Lets pip read configuration files again, with a file of our own that overrides this machine's."""
    (tmp_path / "xdg/pip").mkdir(parents=True)
    (tmp_path / "pip.conf").touch()
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path / "xdg"))
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", os.environ["PIP_INDEX_URL"])
    monkeypatch.setenv("PIP_FIND_LINKS", (tmp_path / "xdg").as_uri())
    # On Windows and macOS, pip takes the system's file from a place that no variable moves.
    return tmp_path / ("xdg/pip/pip.conf" if sys.platform == "linux" else "pip.conf")
