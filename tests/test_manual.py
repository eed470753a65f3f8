"""Every snippet in the docs, and every example, runs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [
    page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```python" in page.read_text()
]
ENVIRONMENT = {**os.environ, "MPLBACKEND": "Agg"}


def run(*arguments, folder):
    return subprocess.check_output([sys.executable, *arguments], cwd=folder, env=ENVIRONMENT, text=True)


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets_run(page, tmp_path):
    program = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    assert run("-c", f"{program}\nprint('reached the end')", folder=tmp_path).endswith("reached the end\n")


def test_the_api_reference_matches_the_docstrings():
    assert run(ROOT / "docs" / "build_api.py", folder=ROOT) == (ROOT / "docs" / "api.md").read_text()


def test_links_between_pages_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        assert page.read_text().startswith("# "), f"{page.name} has no title"
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text()):
            path = page.parent / (target or page.name)
            assert path.exists(), f"{page.name} links to {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_breast_cancer_example(tmp_path):
    output = run(ROOT / "examples" / "breast_cancer.py", folder=tmp_path)
    for figure in (
        "worst perimeter (22) <= 106.1; 127 of 143",
        "0.070423, 0.116162",
        "round 28",
        "133 to 138 of 143",
    ):
        assert figure in output
    assert (tmp_path / "breast_cancer.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (["custom_learner.py"], r"0\.29303"),
        (["label_noise.py"], r"most suspect rows, [23]\d had"),
        (["seeds.py"], r"median [3-6]\.\d%"),
        (["choose_rounds.py", "--repeats", "1"], r"bagged stumps, 300 trees: 9"),
        (["influence.py"], r"([+-]\d\.\d)\d+ +\1"),
        (["probe.py"], r"step 100: .* accuracy 9"),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_example(command, expected, tmp_path):
    assert re.search(expected, run(ROOT / "examples" / command[0], *command[1:], folder=tmp_path))


@pytest.mark.slow
def test_multi_host_example(on_two_hosts):
    outputs = on_two_hosts(lambda address, host: [ROOT / "examples" / "multi_host.py", address, "2", host])
    accuracies = {re.search(r"accuracy ([\d.]+)%", output)[1] for output in outputs}
    assert len(accuracies) == 1
    assert float(accuracies.pop()) > 90


@pytest.mark.slow
def test_the_benchmark_runs(tmp_path):
    output = run(
        ROOT / "benchmarks" / "run.py",
        "small",
        "--libraries",
        "jaxboost",
        "sklearn",
        "--budget",
        "1",
        folder=tmp_path,
    )
    assert re.search(r"\| small \| jaxboost \|.*\| 9\d\.\d% \|", output)
