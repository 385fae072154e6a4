"""Where an install took its files from, as the history keeps it."""

from gpu_setup import text
from gpu_setup.history.package_set import File
from gpu_setup.inputs.request import Request
from gpu_setup.net.links import Link, as_url, local_path
from gpu_setup.resolve.resolution import Resolution


def _file(link: Link, *, keeps_address: bool) -> File:
    return File(link.filename, link.sha256, text.without_secrets(link.urls[0]) if keeps_address else "")


def _comparable(location: str) -> str:
    path = local_path(location)
    return text.without_userinfo(as_url(str(path.absolute())) if path else location).rstrip("/") + "/"


def of(resolution: Resolution, request: Request) -> dict[str, File]:
    """An address is kept only for a source that this request named, since no later run would know of it."""
    named = [value for name, value in request.file_options if name.endswith(("index-url", "find-links"))]
    starts = tuple(map(_comparable, (*named, *request.find_links)))

    def is_of_request(link: Link) -> bool:
        return request.sources.lock is not None or _comparable(link.page or link.urls[0]).startswith(starts)

    links = {name: source.link for name, source in resolution.source_packages.items() if source.link}
    links |= resolution.files
    found = {name: _file(link, keeps_address=is_of_request(link)) for name, link in links.items()}
    for name, own in resolution.own_packages.items():
        is_of_maker = name in resolution.chosen_wheels and not own.source.is_default
        found[name] = _file(own.origin, keeps_address=is_of_maker or is_of_request(own.origin))
    return found
