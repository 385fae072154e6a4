"""The tables that ship. These hold for any catalog, so that adding a release fails them only if the rows are wrong."""

import re
from pathlib import Path
from typing import get_args

import pytest

from gpu_setup.catalog import packages
from gpu_setup.model.build import Basis
from gpu_setup.model.machine import PLATFORMS
from gpu_setup.selection import reasons, wording
from gpu_setup.text import numbers, tables

SHIPPED = {path.stem: tables.parse(path.read_text("utf-8")) for path in Path(tables.DATA).glob("*.tsv")}


@pytest.mark.parametrize("name", sorted(set(SHIPPED) - {"names", "conda", "modules"}))  # their heads name it
def test_every_row_names_its_source(name):
    assert SHIPPED[name] and all(row["source"] for row in SHIPPED[name])


def test_every_build_belongs_to_a_release_and_is_listed_once():
    releases = [(row["torch"], row["platform"]) for row in SHIPPED["releases"]]
    builds = [(row["torch"], row["platform"], row["flavour"]) for row in SHIPPED["builds"]]
    assert len(set(releases)) == len(releases) and len(set(builds)) == len(builds)
    assert {build[:2] for build in builds} <= set(releases)
    assert {platform for _, platform in releases} <= set(PLATFORMS)
    assert {row["basis"] for row in SHIPPED["builds"]} <= set(get_args(Basis))
    assert {row["index"] for row in SHIPPED["builds"]} <= {row["name"] for row in SHIPPED["indexes"]}


def test_releases_are_in_order_and_none_up_to_2_16_lacks_a_cpu_build():
    versions = [numbers(row["torch"]) for row in SHIPPED["releases"]]
    assert versions == sorted(versions)
    on_cpu = [row for row in SHIPPED["builds"] if (row["flavour"], row["platform"]) == ("cpu", "linux_x86_64")]
    assert {numbers(row["torch"])[:2] for row in on_cpu} >= {(2, minor) for minor in range(17)}


def test_package_rows_use_known_traits():
    for row in SHIPPED["packages"]:
        assert re.compile(row["pattern"]) and set(row["traits"].split()) <= set(get_args(packages.Trait))
    assert set(packages.COMPANIONS) <= set(SHIPPED["releases"][0])


def test_every_reason_has_words_and_every_rejection_a_category():
    assert set(wording.REJECTIONS) == set(get_args(reasons.RejectionKind))
    assert set(wording.DOUBTS) == set(get_args(reasons.DoubtKind))
    assert set(wording.UNUSED) == set(get_args(reasons.UnusedKind))
    categories = {reasons.Rejection(None, kind).category for kind in wording.REJECTIONS}
    assert categories == set(get_args(reasons.RejectionCategory))
