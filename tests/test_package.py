import ast
import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tfrl

ROOT = Path(__file__).parent.parent


def test_importing_and_help_do_not_load_tensorflow():
    code = """
import contextlib, sys, tfrl.cli
for arguments in (["--help"], ["ope", "--help"], ["train", "--help"]):
    with contextlib.suppress(SystemExit):
        tfrl.cli.main(arguments)
sys.exit("tensorflow" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "--steps" in done.stdout


def test_every_public_name_exists():
    for name in tfrl.__all__:
        assert getattr(tfrl, name).__doc__
        if not callable(getattr(tfrl, name)):
            module = importlib.import_module(f"tfrl.{name}")
            assert all(getattr(module, member).__doc__ for member in module.__all__)
    assert not hasattr(tfrl, "nothing")


def test_the_manual_has_the_agents_defaults():
    text = (ROOT / "docs" / "algorithms.md").read_text(encoding="utf-8")
    header, _, *rows = (
        line.split("|")[1:-1] for line in re.search(r"\| default \| SAC.*?\n\n", text, re.S)[0].split("\n")[:-2]
    )
    assert len(rows) > 10
    for option, *cells in rows:
        for agent, cell in zip(header[1:], cells, strict=True):
            config = getattr(tfrl.agents, agent.strip()).config_class()
            assert getattr(config, option.strip(" `"), "none") == ast.literal_eval(cell.strip() or "'none'"), option


@pytest.mark.slow
@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_the_examples_in_the_docs_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, scope = page.read_text(encoding="utf-8"), {}
    for link, anchor in re.findall(r"\]\(([^):#]*)#?([\w-]*)\)", re.sub(r"(?s)```.*?```", "", text)):
        target = page.parent / (link or page.name)
        assert target.exists(), link
        assert not anchor or f"#-{anchor}\n" in target.read_text(encoding="utf-8").lower().replace(" ", "-"), anchor
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(re.sub(r"\b\d+_000\b", "110", block), scope)  # Budgets such as 20_000 steps are cut short.
