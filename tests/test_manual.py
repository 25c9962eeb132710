"""The manual's examples run as pasted, its links lead somewhere, and its references are true."""

import inspect
import json
import re
import shlex
import statistics
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import typer

import thalweg as tw
from benchmarks import report
from benchmarks.drawn import tables
from thalweg.cli._app import app, main

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
TEXTS = {name: path.read_text(encoding="utf-8") for name, path in PAGES.items()}
COMMAND = re.compile(r"(?m)^(thalweg .*)\n")
SCHEDULER = "tcp://scheduler:8786"


def examples(page):
    """Its Python, and the shell blocks that call thalweg. The others install or benchmark."""
    blocks = re.findall(r"(?ms)^```(python|sh)\n(.*?)^```$", TEXTS[page])
    return [(kind, code) for kind, code in blocks if kind == "python" or COMMAND.search(code)]


def run_in_shell(code, monkeypatch):
    """Thalweg's own lines run in this process, which spares each the imports."""
    for piece in COMMAND.split(code):
        if piece.startswith("thalweg "):
            monkeypatch.setattr(sys, "argv", shlex.split(piece, comments=True))
            with pytest.raises(SystemExit) as ended:
                main()
            assert not ended.value.code, piece
        elif piece:
            subprocess.run(["sh", "-ec", piece], check=True)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)])
def test_the_examples_run(page, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)  # `main` replaces it.
    names = {"__name__": "__main__"}
    for kind, code in examples(page):
        if "import torch" in code:
            pytest.importorskip("torch")
        if SCHEDULER in code:
            code = code.replace(SCHEDULER, request.getfixturevalue("cluster").scheduler_address)
        if kind == "sh":
            run_in_shell(code, monkeypatch)
        else:
            exec(compile(code.replace('device="cuda"', 'device="cpu"'), page, "exec"), names)


@pytest.mark.parametrize("page", PAGES)
def test_the_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", TEXTS[page]):
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists(), file
        headings = re.findall(r"(?m)^#+ (.*)", TEXTS[target.name]) if anchor else [""]
        slugs = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
        assert anchor in slugs, (file, anchor)


def test_the_readme_lists_every_page():
    listed = re.findall(r"(?m)^\| \[.*\]\(docs/(.*?)\)", TEXTS["README.md"])
    assert {"README.md", *listed} == PAGES.keys()


def sections(page, marks):
    """The text under each heading that starts with those marks, by its title."""
    _, *parts = re.split(rf"(?m)^{marks} (.*)\n", TEXTS[page])
    return dict(zip(parts[::2], parts[1::2], strict=True))


def entries(*titles):
    """The code in the first column of the tables in those sections of the API reference."""
    text = "".join(sections("api.md", "#+")[title] for title in titles)
    return re.findall("`(.*?)`", "".join(re.findall(r"(?m)^\| (.*?) \|", text)))


def parameters(text):
    return inspect.signature(eval(f"lambda {text}: None")).parameters


@pytest.mark.parametrize(
    "name", ["", "losses", "penalties", "terms", "solvers", "metrics", "compat"]
)
def test_the_api_reference_has_every_name_and_true_signatures(name):
    module = getattr(tw, name) if name else tw
    titles = [f"`thalweg.{name}`"] if name else ["Estimators", "Functions", "What they return"]
    listed = dict(entry.partition("(")[::2] for entry in entries(*titles))
    assert listed.keys() == {n for n in module.__all__ if not inspect.ismodule(getattr(module, n))}

    shared = parameters(", ".join(["*", *entries("Shared arguments")]))
    for each, arguments in listed.items():
        if arguments:
            written = parameters(arguments.removesuffix(")"))
            actual = inspect.signature(getattr(module, each)).parameters
            assert written.keys() <= actual.keys(), each
            for key, parameter in actual.items():
                bare = parameter.replace(annotation=parameter.empty)
                assert bare == (shared | written)[key], each


def test_the_command_line_reference_has_every_command_and_flag():
    def flags_of(command):
        words = (word for each in command.params for word in (*each.opts, *each.secondary_opts))
        return {word for word in words if word.startswith("-")}

    def flags_in(text):
        return set(re.findall(r"`(--?[A-Za-z][\w-]*)", text))

    texts = sections("command-line.md", "##")
    own, others = texts["compare"].split("It does not take:")
    named = {title: flags_in(text) for title, text in texts.items()}
    named["compare"] = flags_in(own) | (named["train"] - flags_in(others))
    for name, command in typer.main.get_command(app).commands.items():
        assert named[name] == flags_of(command), name


def test_the_published_figures_are_those_of_the_kept_results():
    seed = re.search(r"Seed (\d+),", TEXTS["performance.md"])[1]
    path = ROOT / f"benchmarks/results/drawn-{seed}.json"
    results = json.loads(path.read_text(encoding="utf-8"))
    assert tables.summary(results) in report.read(PAGES["performance.md"], "drawn")
    mean = statistics.geometric_mean(map(tables.ratio, results["problems"]))
    assert f"**{mean:.1f}×**" in TEXTS["README.md"]


def test_the_architecture_guide_names_only_files_and_code_that_exist():
    package = ROOT / "src" / "thalweg"
    source = "\n".join(path.read_text(encoding="utf-8") for path in package.rglob("*.py"))
    words = set(re.findall(r"\w+", source))
    guide = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    paths = re.findall(r"[\w/]*/\w+\.py", guide)
    assert [
        path for path in paths if not ((package / path).exists() or (ROOT / path).exists())
    ] == []
    assert set(re.findall(r"`(\w+)`", guide)) - words == set()
