"""The scorecard's arithmetic, its resuming, and that the page is what the stored results give."""

import pytest

from bench.scorecard import __main__ as command
from bench.scorecard import page, store
from bench.scorecard.rows import LONGEST_MINUTES, Part, Section, count, row
from bench.scorecard.sections import PARTS, SECTIONS


def test_the_page_is_what_the_stored_results_give():
    assert (store.ROOT / "docs/scorecard.md").read_text() == page.whole(SECTIONS, store.load(store.FOLDER))


def test_no_part_is_too_long_or_shares_its_name():
    assert max(part.minutes for part in PARTS.values()) < LONGEST_MINUTES
    for section in SECTIONS:
        assert [name for name in PARTS if name.startswith(section.name)] == list(section.parts)


def test_a_row_is_judged_by_its_median_before_rounding_and_names_the_best_rival():
    found = row("tail", "{:.1f} x", [9, 1.12, 1], ("at most", 1.1), {"a": [3, 3, 0], "b": [2]})
    assert found == ("tail", "at most 1.1 x", "1.1 x", "2.0 x (b)", "1.0 x to 9.0 x in 3 runs", False)
    assert [count("lost", lost, "3 days", 0).met for lost in (0, 1)] == [True, False]


def test_a_run_goes_on_where_it_stopped_until_the_code_changes(tmp_path, monkeypatch):
    calls, results = [], [1, KeyboardInterrupt(), 3, 4, 5]

    def measure(name):
        calls.append(name)
        if isinstance(result := results.pop(0), BaseException):
            raise result
        return result

    parts = {name: Part(1, lambda name=name: measure(name)) for name in ("x-1", "x-2")}
    section = Section(
        "x", "X", parts, lambda found: [row("sum", "{}", [sum(found.values())], ("at most", 5))]
    )
    monkeypatch.setattr(command, "PARTS", parts)
    monkeypatch.setattr(command, "SECTIONS", [section])
    monkeypatch.setattr(command.os, "geteuid", lambda: 0)
    arguments = ["--results", str(tmp_path), "--page", str(file := tmp_path / "page.md")]

    with pytest.raises(KeyboardInterrupt):
        command.main(arguments)
    assert "not been measured" in file.read_text()
    command.main(arguments)
    assert calls == ["x-1", "x-2", "x-2"] and "| sum | at most 5 | 4 |" in file.read_text()
    monkeypatch.setattr(store, "code_digest", lambda _: "changed")
    command.main(arguments)
    assert "| 9, **missed** |" in file.read_text()
