"""Real errors keep the answers that were judged right, and those that cannot be known stay unknown."""

from collections import Counter

from support import reports
from support.facts import commands_without_flags

from gpu_setup import Options
from gpu_setup.doctor import pasting
from gpu_setup.doctor.failures import table


def test_each_report_gets_its_answer():
    rows = [row for row in reports.rows() if row["answer"] != "wrong"]
    found = [reports.explained(row) for row in rows]
    assert [(row["error"], one.code) for row, one in zip(rows, found, strict=True) if one.code != row["answer"]] == []
    assert all(one.fix and "reinstall" not in one.fix.replace("reinstall the NVIDIA", "") for one in found)
    assert not [one for one in found if commands_without_flags(pasting.completed(one.fix, Options(python="v")))]


def test_the_documented_figures_are_the_files():
    rows = reports.rows()
    counts = Counter(row["held_out"] for row in rows)
    docs = " ".join((reports.FILE.parents[2] / "docs/errors.md").read_text("utf-8").split())
    assert f"{len(rows)} errors" in docs and f"| {counts['right']} | {counts['wrong']} | {counts['unknown']} |" in docs


def test_every_entry_of_the_table_has_an_explainer_or_words():
    for entry in table.entries():
        assert callable(entry.function) if entry.explainer else entry.message and (entry.fix or entry.run)
