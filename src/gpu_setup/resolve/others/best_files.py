"""Of one version's files, pip takes the best on any source. uv stops at the first index that has any."""

from collections.abc import Mapping

from packaging.specifiers import SpecifierSet

from gpu_setup.index import tags
from gpu_setup.index.index import Index
from gpu_setup.inputs.requirements import Requirements
from gpu_setup.model import Python
from gpu_setup.net.links import Link
from gpu_setup.system.tasks import parallel


def _passed_over(name: str, version: str, index: Index, asked: Requirements, python: Python) -> Link | None:
    exact = SpecifierSet(f"=={version}")
    found: list[list[Link]] = []
    for source in index.user_sources():
        if source.is_default and not found:  # its pages are the long ones, and uv has then chosen from it
            return None
        links = [link for link in index.links(source, name, python, exact) if str(link.version) == version]
        found += [links] if links else []
    allowed = tags.installable((link for links in found for link in links if asked.allows_hash_of(link)), python)
    return allowed[0] if allowed and allowed[0] not in found[0] else None


def offer(versions: Mapping[str, str], index: Index, asked: Requirements, python: Python) -> bool:
    """Shows uv the better files that it has passed over, which it then prefers. Returns whether there are any."""
    settings = index.settings
    if settings.keeps_order or settings.lock or index.stop or not settings.extra_index_urls:
        return False
    names = [name for name in versions if not settings.forbids_wheel(name)]
    better = parallel(lambda name: _passed_over(name, versions[name], index, asked, python), names, 16)
    return index.offer(filter(None, better))
