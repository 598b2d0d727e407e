"""What the README and --help show is what the product does."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import pchwatch.cli
import pchwatch_hub.cli
from tests.support.tools import tool

ROOT = Path(__file__).parent.parent
README = (ROOT / "README.md").read_text()
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def timeless(text):
    text = re.sub(r"/\S*pchwatch-demo-\w+", "", text)
    text = re.sub(r"(?<=job linux on )\S+", "HOST", text)
    return re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d|\d+\.\d s", "TIME", text)


def test_the_readmes_outputs_are_those_of_make_run():
    for name in ("g++", "make", "ccache"):
        tool(name)
    printed = subprocess.check_output([sys.executable, ROOT / "scripts/demo.py"], text=True)
    shown = re.findall(r"```console\n(.*?)```", README, re.S)
    assert len(shown) == 3
    assert [each for each in shown if timeless(each) not in timeless(printed)] == []


def test_the_readmes_commands_exist():
    commands = re.findall(r"(?:^|`)(pchwatch [a-z]+ [-\w~][^`\n]*)(?:`|\n```)", README, re.M)
    assert len(commands) >= 6
    for command in commands:
        pchwatch.cli.make_parser().parse_args(shlex.split(command)[1:])
    targets = set(re.findall(r"(?:^|`)make ([a-z]+)", README, re.M))
    assert targets >= {"run", "test"}
    subprocess.run([tool("make"), "--dry-run", *targets], cwd=ROOT, check=True, capture_output=True)


@pytest.mark.parametrize("cli", [pchwatch.cli, pchwatch_hub.cli], ids=lambda each: each.__name__)
def test_each_command_has_examples_that_it_accepts(cli, capsys):
    parser = cli._PROGRAM.make_parser()
    names = re.findall(r"^    ([a-z]+)  ", parser.format_help(), re.M)
    assert len(names) >= 6
    for name in names:
        with pytest.raises(SystemExit):
            parser.parse_args([name, "--help"])
        examples = capsys.readouterr().out.split("\nexamples:\n")[1].splitlines()
        assert {parser.parse_args(shlex.split(each)[1:]).subcommand for each in examples} == {name}


def test_every_link_in_the_manual_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return {"", *(re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings)}

    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
