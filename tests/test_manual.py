"""The manual's commands and examples run, and its reference is the program's own."""

import inspect
import re
import shlex

import pytest
from plain import REPOSITORY, succeeds
from typer.main import get_command

import popscale
from popscale import variables
from popscale.cli import application

PAGES = {path.name: path.read_text() for path in (REPOSITORY / "README.md", *(REPOSITORY / "docs").glob("*.md"))}
COMMANDS = get_command(application()).commands


def flags_of(command):
    return {
        flag
        for parameter in command.params
        for flag in (*parameter.opts, *parameter.secondary_opts)
        if flag.startswith("-")
    }


def test_the_tutorial_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", PAGES["tutorial.md"], re.DOTALL):
        if language == "python":
            exec(code, names)
        for line in code.splitlines() if language == "sh" else ():
            succeeds(*shlex.split(line)[1:])
    assert (tmp_path / "intervals/cohort.intervals.3.pdf").exists() and "scan" in names


@pytest.mark.parametrize("page", PAGES)
def test_commands_shown_elsewhere_exist_and_links_lead_somewhere(page):
    for name, rest in re.findall(r"(?m)(?:^|`|bin/)popscale (\w+)([^`\n]*)", PAGES[page]):
        if name in COMMANDS:
            assert set(re.findall(r"(?<= )--?[a-z][\w-]*", rest)) <= flags_of(COMMANDS[name]) | {"--help"}
    for target in re.findall(r"\]\((?!http)([^)#]+)", PAGES[page]):
        assert (REPOSITORY / ("" if page == "README.md" else "docs") / target).exists()


def test_the_reference_has_every_command_option_function_and_variable():
    text = PAGES["reference.md"]
    assert not [
        flag
        for command in COMMANDS.values()
        for flag in flags_of(command)
        if flag != "-K" and not re.search(f"[` ]{flag}[` ,]", text)
    ]
    assert not [name for name in (*COMMANDS, *popscale.__all__) if f"`{name}" not in text]
    for name, parameters in re.findall(r"`(?!help)(\w+)\((.*?)\)`", text):
        assert set(re.findall(r"\w+", parameters)) <= set(inspect.signature(getattr(popscale, name)).parameters)
    suffixes = r"^draw_|_(sd|lower|upper|rhat|ess)$"
    assert not [
        name for name in variables.RESULT_VARIABLES if f"`{re.sub(suffixes, '', name)}`" not in PAGES["outputs.md"]
    ]
