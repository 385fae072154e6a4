"""Puts the explanation of a program's failure ahead of doctor's other findings, with the error's own words."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpu_setup import text
from gpu_setup.doctor import pasting
from gpu_setup.environment.inventory import Inventory
from gpu_setup.imports.failure import Owners, lacks_in
from gpu_setup.inputs.options import Options
from gpu_setup.logs import secrets
from gpu_setup.logs.failure import Failure
from gpu_setup.model import Finding
from gpu_setup.model.fix import Fix
from gpu_setup.verifier import evidence

_MOST_FRAMES = 3


def in_other_python(explanation: Finding, failure: Failure, prefix: str, here: Inventory) -> list[Finding]:
    """The explanation's commands must then mean that environment, which --fix does not touch."""
    environment = here.environment
    message = f"The program ran in {prefix}, and not in {environment.prefix}, which is the one examined here."
    fix = f"Start it with this environment's Python: {text.command([str(environment.executable)])}\n"
    fix += f"Or examine that one, by giving doctor: {text.command(['--python', prefix])}"
    there = pasting.with_flags(replace(explanation, fixable=False), Options(python=prefix))
    module, name = next(lacks_in(failure.text), ("", ""))
    is_whole_cause = module and not name and "." not in module and Owners(here).of(module)
    return [Finding("other-python", "error", message, fix=fix), *([] if is_whole_cause else [there])]


def _quoted(failure: Failure, *, with_frames: bool) -> str:
    ends = dict.fromkeys((failure.chain[-1], failure.chain[0]))
    lines = [(evidence.of_exception if raised.kind else evidence.of_crash)(str(raised)) for raised in ends]
    frames = [re.split(r"[/\\](?:site|dist)-packages[/\\]", file)[-1] for file in dict.fromkeys(failure.files)]
    if with_frames and frames:
        lines.append(f"in {', called from '.join(frames[:_MOST_FRAMES])}")
    return "\n".join(lines)


def _without_secrets(finding: Finding, variables: Mapping[str, str]) -> Finding:
    """Its message and fix may repeat a name or a path of the log's too."""

    def safe(words: str) -> str:
        return secrets.without(words, variables)

    parts = (safe(part) if isinstance(part, str) else tuple(map(safe, part)) for part in Fix(finding.fix).parts)
    return replace(finding, message=safe(finding.message), evidence=safe(finding.evidence), fix=Fix(*parts))


def ahead_of(
    own: Sequence[Finding], explanations: Sequence[Finding], failure: Failure, variables: Mapping[str, str]
) -> tuple[Finding, ...]:
    """`own` are doctor's findings. One that is itself the explanation moves to the front, as an error."""
    *first, last = explanations
    quote = _quoted(failure, with_frames=last.code == "error-unknown")
    lines = [line for line in last.evidence.splitlines() if line not in quote]
    is_pointed = lines and last not in own  # the line that its pattern found lies outside the quote
    explained = replace(last, severity="error", evidence="\n".join(lines if is_pointed else [quote, *lines]).strip())
    if last in own:
        explained = replace(explained, evidence=secrets.without(explained.evidence, variables))
    else:
        explained = _without_secrets(explained, variables)
    return (*first, explained, *(finding for finding in own if finding != last))
