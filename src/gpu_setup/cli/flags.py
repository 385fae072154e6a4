"""The options that several commands share. Each also reads GPU_SETUP_<OPTION>."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from gpu_setup.cli.output import Output

if TYPE_CHECKING:
    from gpu_setup.workflows.options import Options

Command = Callable[..., Any]
_TARGET = ("cpu", "backend", "gpu", "driver", "machine")
_REQUEST = ("packages", "requirements")


class _CommaList(click.types.StringParamType):
    envvar_list_splitter = ","  # names of GPUs, and paths, hold spaces


def option(*names: str, help: str, many: bool = False, **settings: Any) -> Callable[[Command], Command]:
    long = next(name for name in names if name.startswith("--"))
    if "metavar" not in settings and "type" not in settings:
        settings["is_flag"] = True
    if many:
        settings |= {"multiple": True, "type": _CommaList()}
    if settings.get("metavar") in ("FILE", "DIR", "PATH"):
        settings["shell_complete"] = click.Path().shell_complete
    return click.option(*names, help=help, envvar=f"GPU_SETUP_{long[2:].upper().replace('-', '_')}", **settings)


def _together(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda function: functools.reduce(lambda inner, decorate: decorate(inner), reversed(decorators), function)


request = _together(
    click.argument("packages", metavar="[REQUIREMENT]...", nargs=-1),
    option("-r", "--requirement", "requirements", metavar="FILE", many=True, help="A requirements file."),
    option("-c", "--constraint", "constraints", metavar="FILE", many=True, help="A constraints file."),
)
target = _together(
    option("--cpu", help="The CPU build, whatever GPU there is."),
    option("--backend", metavar="NAME", help="cuda, rocm, xpu, or a flavour such as cu126 or rocm7.2."),
    option("--gpu", metavar="SPEC", many=True, help="A GPU that is not here: 'RTX 5090', gfx1151, sm_86, 10de:2684."),
    option("--driver", metavar="VERSION", help="That GPU's NVIDIA driver. Default: the newest it takes."),
    option("--machine", metavar="FILE", many=True, help="The output of `detect --json` on another machine."),
)
python = option("--python", metavar="PATH", help="The environment: an interpreter or a venv folder.")
elsewhere = _together(
    option("--platform", metavar="NAME", help="Another OS: linux, windows, macos, linux_aarch64, macos_x86_64."),
    option("--python-version", metavar="VERSION", help="Another Python, such as 3.12."),
)
sources = _together(
    option("--mirror", metavar="URL", help="Stands for https://download.pytorch.org/whl; no vendor host is contacted."),
    option(
        "-f", "--find-links", metavar="DIR", many=True, help="A folder of wheels, such as a bundle from `download`."
    ),
    option("--offline", help="Use no network."),
    option("--channel", type=click.Choice(["stable", "nightly"]), default="stable", help="Default: stable."),
    option("--installer", type=click.Choice(["uv", "pip"]), help="The engine. Default: uv."),
    option("--no-cache", help="Keep no downloads, as in an image build."),
)


def reporting(function: Command) -> Command:
    """Adds --json, -v and -q, and passes the command an Output."""

    @option("--json", "as_json", help="Print one JSON object; progress goes to stderr.")
    @option("-v", "--verbose", help="Say more, such as every build rejected and why.")
    @option("-q", "--quiet", help="Print errors and results only.")
    @functools.wraps(function)
    def wrapper(as_json: bool, verbose: bool, quiet: bool, **values: Any) -> Any:
        output = Output(as_json, verbose, quiet)
        try:
            return function(output, **values)
        finally:
            output.close()

    return wrapper


def options_from(values: dict[str, Any]) -> "Options":
    """A flag beats a variable, which beats [tool.gpu-setup]."""
    from gpu_setup.environment import project
    from gpu_setup.workflows.options import Options

    source = click.get_current_context().get_parameter_source
    given = {name: value for name, value in values.items() if value and source(name) is not ParameterSource.DEFAULT}
    if any(source(name) is ParameterSource.COMMANDLINE for name in _TARGET if name != "driver"):
        # One target replaces another; GPU_SETUP_CPU=1 does not clash with --gpu.
        keeps = ("driver",) if source("cpu") is not ParameterSource.COMMANDLINE else ()
        given = {
            n: v for n, v in given.items() if n not in _TARGET or n in keeps or source(n) is ParameterSource.COMMANDLINE
        }
    configured = {key.replace("-", "_"): value for key, value in project.config(project.find_from_here()).items()}
    unset = [name for name in configured if name in values and source(name) is not ParameterSource.ENVIRONMENT]
    if any(name in given for name in _REQUEST):
        unset = [name for name in unset if name not in _REQUEST]
    return Options(**{name: configured[name] for name in unset} | given)
