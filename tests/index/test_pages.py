"""Which of a page's files are taken for a Python."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_setup.index import tags
from gpu_setup.index.listing import Listings
from gpu_setup.index.page import Page, links_on, page_of
from gpu_setup.index.sources import Source
from gpu_setup.model import Python
from gpu_setup.net.client import Access, Client
from gpu_setup.net.links import Link

URL = "http://127.0.0.1/simple/torch/"
LINUX, WINDOWS = Python("3.11", "linux_x86_64", "2.28"), Python("3.12", "win_amd64")
PLATFORMS = ["any", "win_amd64", "WIN_AMD64", "manylinux_2_34_x86_64", "manylinux_2_34_x86_64.manylinux2014_x86_64"]
names = st.builds(
    "torch-2.9.0+cpu{}-{}-{}.whl".format,
    st.sampled_from(["", "-1"]),
    st.sampled_from(["cp311-cp311", "cp312-cp312", "cp39-abi3", "py2.py3-none", "cp313-cp313t"]),
    st.sampled_from(PLATFORMS),
) | st.just("torch-2.9.0.tar.gz")
addresses = st.sampled_from(["{}", "../a-b-c/{}", "https://a-b.test/{}#sha256=00", "{}?from=x-cp27-cp27m-win32.whl"])


@given(names, addresses, st.sampled_from(["+", "-", "_", "."]), st.sampled_from([LINUX, WINDOWS]), st.booleans())
def test_no_file_that_fits_is_passed_over(name, address, escaped, python, is_json):
    href = address.format(name.replace(escaped, f"%{ord(escaped):02X}"))
    page = Page(URL, json.dumps({"files": [{"url": href}]}) if is_json else page_of([href]), is_json)
    found = tags.installable(links_on(page, URL), python)
    assert [link.filename for link in found] == [link.filename for link in tags.installable([Link(name, ())], python)]


@pytest.mark.parametrize(("files", "requests"), [(["torch-2.9.0-cp312-cp312-win_amd64.whl"], 1), (["../"], 2)])
def test_a_mirror_is_tried_as_a_flat_one_only_if_its_page_has_no_file_at_all(index, files, requests):
    index.intercept = lambda handler: handler.reply(200, page_of(files).encode())
    source = Source(f"{index.url}/whl/cpu", mirror=f"{index.url}/whl")
    assert Listings(Client(Access())).links(source, "torch", LINUX) == []
    assert len(index.log) == requests
