"""The man pages say what the parsers take: no more, and no less."""

import argparse
import re
import subprocess

import pytest

from packages.programs import CHECKOUT, PROGRAMS, commands, parser_of

# Like a program's own flags, these go with several commands, so a page may give each once.
SHARED = {"--since", "--until", "--state-dir"}
FLAG = re.compile(r"(?<![\w-])--?[a-z][a-z-]*")


def page_of(program):
    (page,) = (CHECKOUT / "man").glob(f"{program}.[18]")
    return page.read_text()


def plain(roff):
    return re.sub(r'\\f[BIRP]|\\[&%]|"', " ", roff.replace("\\-", "-"))


def flags_of(parser):
    actions = (action for action in parser._actions if action.help != argparse.SUPPRESS)
    return {flag for action in actions for flag in action.option_strings} - {"-h", "--help"}


@pytest.mark.parametrize("program", PROGRAMS)
def test_every_command_and_flag_is_in_the_programs_page(program):
    page = plain(page_of(program))
    entries = [entry.partition("\n.SH")[0] for entry in page.split("\n.TP\n")[1:]]
    missing, shared = [], SHARED | flags_of(parser_of(program))
    for words, parser in commands(parser_of(program)):
        text = page
        if words:
            text = " ".join(entry for entry in entries if entry.split()[1].strip("[") == words[0])
            missing += [" ".join(words)] * (not re.search(rf"\b{words[-1]}\b", text))
        absent = flags_of(parser) - set(FLAG.findall(text)) - (shared & set(FLAG.findall(page)))
        missing += [" ".join([*words, flag]) for flag in sorted(absent)]
    assert missing == []


@pytest.mark.parametrize("program", ["colod", "colodctl"])
def test_a_page_names_no_flag_that_no_program_has(program):
    known = {
        flag for each in PROGRAMS for _, parser in commands(parser_of(each)) for flag in flags_of(parser)
    }
    named = {flag for flag in FLAG.findall(plain(page_of(program))) if flag.startswith("--")}
    assert named - known - {"--help"} == set()


@pytest.mark.parametrize("page", sorted(path.name for path in (CHECKOUT / "man").iterdir()))
def test_each_page_formats_without_a_warning(page):
    done = subprocess.run(
        ["groff", "-man", "-Tutf8", "-ww", "-z", CHECKOUT / "man" / page], capture_output=True
    )
    assert (done.returncode, done.stderr) == (0, b"")
