"""The options that several commands share. Each also reads GPU_SETUP_<OPTION>."""

import functools
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from gpu_setup.cli.output import Output
from gpu_setup.system import interrupts

if TYPE_CHECKING:
    from gpu_setup.inputs.options import Options

Command = Callable[..., Any]
_TARGET = {"cpu", "backend", "gpu", "machine"}
_REQUEST = {"packages", "requirements", "editable", "group"}


_HARMLESS = {
    "--disable-pip-version-check": False,
    "--no-input": False,
    "--no-warn-script-location": False,
    "--no-compile": False,
    "--prefer-binary": False,
    "--use-pep517": False,
    "--progress-bar": True,
    "--retries": True,
    "--root-user-action": True,
}
"""pip's options that are pasted along and need no equal here, each with whether it takes a value."""


class _CommaList(click.types.StringParamType):
    envvar_list_splitter = ","  # names of GPUs, and paths, hold spaces


class _Count(click.types.IntParamType):
    """How often a flag is given. Its variable takes that number, or true or false."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        return int(value) if str(value).isdecimal() else int(click.BOOL.convert(value, param, ctx))


def _only_value(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> str | None:
    if len(set(values)) > 1:
        raise click.UsageError(f"{parameter.opts[0]} takes one value: run the command once for each.", context)
    return values[0] if values else None


def option(
    *names: str, help: str, many: bool = False, once: bool = False, **settings: Any
) -> Callable[[Command], Command]:
    """`once` is for an option that people may take for repeatable, so that a second must not replace the first."""
    long = next(name for name in names if name.startswith("--"))
    if "metavar" not in settings and "type" not in settings:
        settings["is_flag"] = True
    if once:
        settings["callback"] = _only_value
    if many or once:
        settings |= {"multiple": True, "type": _CommaList()}
    if settings.get("metavar") in ("FILE", "DIR", "PATH"):
        settings["shell_complete"] = click.Path().shell_complete
    return click.option(*names, help=help, envvar=f"GPU_SETUP_{long[2:].upper().replace('-', '_')}", **settings)


def _together(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda function: functools.reduce(lambda inner, decorate: decorate(inner), reversed(decorators), function)


request = _together(
    click.argument("packages", metavar="[REQUIREMENT]...", nargs=-1),
    option(
        "-r",
        "--requirement",
        "requirements",
        metavar="FILE",
        many=True,
        help="A requirements file, pyproject.toml, lock, environment.yml, or - for standard input.",
    ),
    option("-c", "--constraint", "constraints", metavar="FILE", many=True, help="A constraints file."),
    option("-e", "--editable", metavar="PATH", many=True, help="A project to install in editable mode."),
    option("--extra", metavar="NAME", many=True, help="With --project or -r pyproject.toml: one of its extras."),
    option("--all-extras", help="All of them."),
    option("--group", metavar="[FILE:]NAME", many=True, help="A dependency group of pyproject.toml."),
    option("--unpin", help="Lift the pins on torch if they rule out every build that runs, and take the nearest."),
    option("--no-deps", help="Leave out the dependencies of what is named. torch keeps its own."),
    option("--pre", help="Allow pre-releases of the packages beside torch."),
    option("--only-binary", metavar="NAMES", many=True, help="Never build these from source; :all: for any."),
    option("--no-binary", metavar="NAMES", many=True, help="Always build these from source."),
    option("--require-hashes", help="Install nothing that is not pinned with a hash."),
    option("--no-require-hashes", help="Check the hashes that are given, and allow packages without one."),
    option(
        "-C",
        "--config-settings",
        "--config-setting",
        metavar="KEY=VALUE",
        many=True,
        help="A setting for the build backends.",
    ),
    option("--no-build-isolation", help="Build among the environment's packages."),
)
target = _together(
    option("--cpu", help="The CPU build, whatever GPU there is."),
    option("--backend", metavar="NAME", once=True, help="cuda, rocm, xpu, or a flavour such as cu126 or rocm7.2."),
    option("--gpu", metavar="SPEC", many=True, help='A GPU that is not here: "RTX 5090", gfx1151, sm_86, 10de:2684.'),
    option("--driver", metavar="VERSION", once=True, help="That GPU's NVIDIA driver. Default: the newest it takes."),
    option(
        "--machine", metavar="FILE", many=True, help="Another machine's `detect --json` or torch.utils.collect_env."
    ),
)
python = _together(
    option(
        "-p",
        "--python",
        metavar="PATH",
        help="The environment: an interpreter, a venv folder or a version such as 3.12.",
    ),
    option("--system", help="The first Python on PATH that is no venv's."),
)
elsewhere = _together(
    option(
        "--platform",
        metavar="NAME",
        once=True,
        help="Another OS: linux, windows, macos, linux_aarch64, win_arm64, macos_x86_64.",
    ),
    option("--python-version", metavar="VERSION", once=True, help="Another Python, such as 3.12."),
)
sources = _together(
    option("--mirror", metavar="URL", help="Stands for https://download.pytorch.org/whl; no vendor host is contacted."),
    option(
        "-f", "--find-links", metavar="DIR", many=True, help="A folder of wheels, such as a bundle from `download`."
    ),
    option(
        "--wheels-from",
        metavar="NAME",
        many=True,
        help="Allow ready wheels from astral, mjun0812, woct0rdho, or an address.",
    ),
    option("-i", "--index-url", metavar="URL", help="The index. That of a PyTorch flavour means --backend."),
    option("--extra-index-url", metavar="URL", many=True, help="A further index."),
    option("--no-index", help="Ask no index for the packages beside torch's build."),
    option("--trusted-host", metavar="HOST", many=True, help="A host whose certificate is not checked."),
    option("--offline", help="Use no network."),
    option("--channel", type=click.Choice(["stable", "nightly"]), default="stable", help="Default: stable."),
    option("--installer", type=click.Choice(["uv", "pip"]), help="The engine. Default: uv."),
    option("--no-cache", "--no-cache-dir", "no_cache", help="Keep no downloads, as in an image build."),
)


without_effect = _together(
    *(
        click.option(name, is_flag=not takes_value, hidden=True, expose_value=False)
        for name, takes_value in _HARMLESS.items()
    )
)


def _log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("Debug    %(message)s"))
    logger = logging.getLogger("gpu_setup")
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)


def reporting(function: Command) -> Command:
    """Adds --json, -v and -q, and passes the command an Output."""

    @option("--json", "as_json", help="Print one JSON object; progress goes to stderr.")
    @option("-v", "--verbose", count=True, type=_Count(), help="Show every detail; -vv adds commands and requests.")
    @option("-q", "--quiet", help="Print errors and results only.")
    @functools.wraps(function)
    def wrapper(*, as_json: bool, verbose: int, quiet: bool, **values: Any) -> Any:
        if verbose > 1:
            _log_to_stderr()
        output = Output(as_json=as_json, verbosity=verbose, quiet=quiet)
        try:
            return function(output, **values)
        except KeyboardInterrupt:
            output.interrupted()
            return interrupts.EXIT_CODE
        finally:
            output.close()

    return wrapper


def _source(name: str) -> ParameterSource | None:
    return click.get_current_context().get_parameter_source(name)


def _given(values: dict[str, Any]) -> dict[str, Any]:
    """The options that a flag or a variable sets. A target on the command line replaces one in variables."""
    given = {name: value for name, value in values.items() if value and _source(name) is not ParameterSource.DEFAULT}
    if values.get("packages"):  # the command may have moved a word there
        given["packages"] = values["packages"]
    typed = {name for name in values if _source(name) is ParameterSource.COMMANDLINE}
    replaced: set[str] = set()
    if typed & _TARGET:
        replaced |= _TARGET - typed
    if "system" in typed:
        replaced |= {"python"} - typed
    if "cpu" in typed:
        replaced |= {"driver"} - typed
    return {name: value for name, value in given.items() if name not in replaced}


def options_from(values: dict[str, Any], *, with_project: bool = True) -> "Options":
    """A flag beats a variable, which beats [tool.gpu-setup]."""
    from gpu_setup.inputs import config
    from gpu_setup.inputs.options import Options

    given = _given(values)
    configured = {}
    path = config.of_folder(given["project"]) if "project" in given else config.find_from_here()
    for key, value in config.read(path if with_project else None).items():
        name = key.replace("-", "_")
        if name not in values or _source(name) is ParameterSource.ENVIRONMENT:
            continue
        if name in _REQUEST and _REQUEST & set(given):  # either kind of requirement replaces both
            continue
        configured[name] = value
    return Options(**configured | given)
