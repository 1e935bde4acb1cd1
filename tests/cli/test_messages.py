import logging

import pytest

from wfcli import sampling
from wfcli.cli.main import run
from wfcli.cli.terminal.messages import KeywordTranslator, map_keywords_to_flags
from wfcli.errors import FileError, UsageError

PARAMETER_FLAGS = {
    "n": ["-n", "--points"],
    "as_is": ["--as-is"],
    "as_scene": ["--scene"],
    "as_object": ["--object"],
    "seed": ["--seed"],
    "device": ["--device"],
    "settings": ["--set"],
    "category": ["--category"],
    "scan": ["--input"],
}


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("lower `n` or change `seed`.", "lower -n or change --seed."),
        ("`seed=-1`: expected 0 or more", "--seed -1: expected 0 or more"),
        ("use `device='cpu'`, or (`device=\"cuda:1\"`)", "use --device cpu, or (--device cuda:1)"),
        ("`as_is=True` or `as_is=False`", "--as-is or no --as-is"),
        ("`scene` `scene=True` `scene=False`", "--scene --scene --object"),
        ("`settings`; `categories=car`; `scan`", "--set; --category car; --input"),
        ("`settings=batch=3`", "--set batch=3"),
        ("`unknown` and `wf train --resume`", "`unknown` and `wf train --resume`"),
        ("a/`seed`.ply, `seed`.ply and column '`seed`'", "a/`seed`.ply, `seed`.ply and column '`seed`'"),
    ],
)
def test_keywords_are_translated_to_flags(message, expected):
    assert KeywordTranslator(map_keywords_to_flags(PARAMETER_FLAGS)).translate(message) == expected


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (FileError("my `seed` scan\n\x1b[2J", "lower `n`"), r"my `seed` scan\n\x1b[2J: lower -n"),
        (UsageError("a `seed` b.ply: `as_is` or `seed`"), "a `seed` b.ply: `as_is` or --seed"),
    ],
)
def test_command_translates_errors_and_logs_but_not_user_text(monkeypatch, capsys, error, expected):
    def raise_error(*arguments, **keywords):
        logging.getLogger("wfcli.sampling").warning("column %s is unused; see `columns`", "`seed`")
        raise error

    monkeypatch.setattr(sampling, "check_options", raise_error)
    assert run(["sample", "a `seed` b.ply", "-o", "out.ply"]) == error.exit_status
    expected_lines = ["wf: column `seed` is unused; see --columns", f"wf: error: {expected}"]
    assert capsys.readouterr().err.splitlines() == expected_lines
