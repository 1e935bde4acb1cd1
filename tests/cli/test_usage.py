"""Help, wrong usage, `--version` and shell completion."""

import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest
import torch
import typer
from packaging.requirements import Requirement

import wfcli
from wfcli.cli import main
from wfcli.cli.runtime.command import Command

COMMANDS = main.build_group().commands


@pytest.mark.parametrize("arguments", [["--help"], ["complete", "--help"], ["sample", "-n", "0"]])
def test_help_and_wrong_usage_import_no_numerical_library(arguments):
    code = f"""import sys, wfcli.cli.main
wfcli.cli.main.run({arguments})
print("loaded:", *{{"numpy", "torch", "numba", "pydantic"}} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()[-1] == "loaded:"


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_fits_in_80_columns_and_its_examples_parse(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    assert main.run([*command.split(), "--help"]) == 0
    text = capsys.readouterr().out
    lines = text.splitlines()
    assert max(map(len, lines)) <= 80
    assert not [line for line in lines[1:] if line.endswith("...")]
    assert not re.search(r"<\w.*>|x>=|<=x|\{[A-Z]+\}|None\b|VALUE  ", text.replace("KEY=VALUE", ""))
    for parameter in COMMANDS[command].params if command else ():
        assert " ".join(parameter.help.split()[:2]) in " ".join(text.split())

    examples = re.findall(r"^ +wf (.*?)(?:  +\(.*)?$", re.sub(r"\\\n", "", text.split("Examples:")[1]), re.M)
    assert any(example.startswith(command) for example in examples)
    for name, *arguments in (shlex.split(example) for example in examples if "--help" not in example):
        COMMANDS[name].make_context(name, arguments)


@pytest.mark.parametrize(
    ("line", "expected_text"),
    [
        ("compleet", "compleet"),
        ("convert a.las b.ply", "`wf sample IN -o OUT`"),
        ("--json", "--json"),
        ("complete -o out.ply", "INPUT"),
        ("sample -o out.ply", "INPUT"),
        ("complete a.ply", "--output"),
        ("complete a.ply -o", "-o"),
        ("complete a.ply -o b.ply --pionts 3", "--pionts"),
        ("sample a.ply -o b.ply -n many", "-n"),
        ("train --epochs 0", "`wf train --help`"),
        ("eval a b c", "`wf eval --help`"),
        ("bench --seed -1", "--seed"),
        ("bench --seed 4294967296", "at most 4,294,967,295"),
        ("bench --seconds nan", "at least 0"),
        ("bench --seconds soon", "'soon' is not a number"),
    ],
)
def test_wrong_usage_prints_one_line(line, expected_text, capsys):
    assert main.run(line.split()) == 2
    out, error = capsys.readouterr()
    assert (out, error.count("\n")) == ("", 1)
    assert error.startswith("wf: error: ") and expected_text in error


def test_typer_is_pinned_to_the_release_whose_internals_are_overridden():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))["project"]
    (requirement,) = [each for each in map(Requirement, project["dependencies"]) if each.name == "typer"]
    assert version("typer") in requirement.specifier
    assert "999" not in requirement.specifier
    for method_name in ("collect_usage_pieces", "format_options", "invoke", "get_params"):
        assert getattr(Command, method_name) is not getattr(typer.core.TyperCommand, method_name)


def test_every_parameter_has_a_type_that_the_converter_supports():
    for command in COMMANDS.values():
        assert {each.type_descriptor.item_type for each in command.params} <= {str, int, float, bool, Path}


def test_missing_command_prints_the_help(capsys):
    assert main.run([]) == 2
    assert "Commands:" in capsys.readouterr().err


def test_the_version_describes_the_installation(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("WF_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    assert main.run(["--version"]) == 0
    first, *others = capsys.readouterr().out.splitlines()
    rows = dict(re.split(": +", line, maxsplit=1) for line in others)
    assert first == f"wf {wfcli.__version__}"
    assert (rows["torch"], rows["numba"]) == (torch.__version__, version("numba"))
    assert rows["Python"].startswith(platform.python_version())
    assert (rows["device"][:4], rows["kernel cache"], rows["NVRTC"]) == ("cpu ", str(tmp_path), "not found")


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("bash"), reason="needs bash 4.4")
def test_bash_completes_commands_options_and_values(tmp_path):
    script = """
wf --install-completion >/dev/null
source ~/.bashrc
function=$(complete -p wf | grep -o '_wf[a-z_]*')
print_completions() { COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); "$function" wf; echo "${COMPREPLY[*]}"; }
print_completions wf com
print_completions wf complete a.ply --prev
print_completions wf bench --device c
print_completions wf complete a.ply --model s
print_completions wf eval --dataset r
print_completions wf eval --model w
print_completions wf train --model sanet-
print_completions wf train --dataset m
print_completions wf train --recipe p
print_completions wf train --frame d
print_completions wf sample --method v
print_completions wf complete --model runs/
print_completions wf complete sc
"""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    completions = subprocess.check_output(
        ["bash", "-c", script], env=os.environ | {"HOME": str(tmp_path), "PATH": path}, text=True
    )
    # With no candidate, bash completes file names.
    assert completions.splitlines() == [
        *("complete", "--preview", "cpu cuda", "surface sanet", "redwood", "walkformer"),
        *("sanet-seg sanet-cls", "meshes mvp modelnet40", "paper", "dataset", "voxel", "", ""),
    ]
