"""The examples of the README and the manual run, and the links between the pages hold."""

import re
from pathlib import Path

import chex
import jax
import pytest

ROOT = Path(__file__).parent.parent
PAGES = {page: page.read_text("utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
MANUAL = sorted(
    page for page, text in PAGES.items() if page.stem != "README" and "```python" in text
)


def run_examples(page):
    names = {}
    with jax.numpy_rank_promotion("allow"):  # as in a user's program
        for example in re.findall(r"```python\n(.*?)```", PAGES[page], re.DOTALL):
            exec(compile(example, page.name, "exec"), names)
    return names


def test_the_readme_learns_xor(capsys):
    run_examples(ROOT / "README.md")
    assert capsys.readouterr().out == "[0 1 1 0]\n"


@pytest.mark.parametrize("name", [page.stem for page in MANUAL])
def test_the_manuals_examples_run(name, tmp_path, monkeypatch):
    if "import torch" in PAGES[ROOT / f"docs/{name}.md"]:
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    names = run_examples(ROOT / f"docs/{name}.md")
    chex.assert_tree_all_finite(names["run"].params if "run" in names else names["params"])


def test_links_lead_somewhere():
    for page, text in PAGES.items():
        for target in re.findall(r"\]\(([\w./]+)[#)]", text):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
