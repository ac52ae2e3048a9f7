"""The manual's blocks and the example scripts run as written, and its links lead somewhere."""

import re
import subprocess
import sys

import pytest
from support import manual
from support.manual import PAGES, ROOT


@pytest.mark.parametrize("page", manual.pages_needing(None), ids=manual.name)
def test_the_blocks_run_as_shown(page, tmp_path, monkeypatch):
    manual.run_page(page, tmp_path, monkeypatch)


def test_the_other_pages_run_with_their_extra():
    """See `test_the_manual` in tests/torch_compile and tests/triton_ascend."""
    assert {manual.extra_of(page) for page in PAGES} == {None, "torch", "triton"}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("```rust\nfn main() {}\n```", "unknown kind"),
        ("```\nhfusion --version\n```", "unknown kind"),
        ("Run:\n\n    hfusion --version", "outside a plain fence"),
        ("```sh\nnpu-smi info\n```", "unknown command"),
        ("```sh\npip install hfusion-py\n```", "by path"),
        ("```sh\npip install '.[jax]'\n```", "unknown extra"),
        ("```sh\nmake docs\n```", "unknown to .ci/run"),
        ("```sh\nhfusion run absent.mlir\n```", "absent.mlir"),
        ("```console\n$ hfusion run examples/sign.mlir\nout0 f32[9] = ...\n```", "not printed"),
        ("```cpp\nExp(y, x, n);\n```", "not printed"),
    ],
)
def test_a_wrong_or_unknown_block_fails(text, complaint, tmp_path, monkeypatch):
    page = tmp_path / "page.md"
    page.write_text(text + "\n")
    with pytest.raises(AssertionError, match=complaint):
        manual.run_page(page, tmp_path, monkeypatch)


def links(page):
    """Each link into the repository, as a path and an anchor."""
    without_code = re.sub(r"`[^`\n]*`", "", manual.prose(page))
    for link in re.findall(r"\]\((?!https://)([^)]*)\)", without_code):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", manual.prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=manual.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in links(page):
        assert path.exists(), path
        assert not anchor or anchor in anchors(path), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme, *others = (page.resolve() for page in PAGES)
    assert {*others} <= {path for path, _ in links(readme)}


def test_the_source_names_only_pages_that_exist():
    for path in (ROOT / "hfusion_py").rglob("*.py"):
        for page in re.findall(r"\bdocs/[\w/-]+\.md", path.read_text("utf-8")):
            assert (ROOT / page).exists(), f"{path} names {page}"


@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda p: p.stem)
def test_example(script, tmp_path):
    """Each script checks its own results."""
    if script.stem.startswith("dask"):
        pytest.importorskip("distributed")
    subprocess.run([sys.executable, script], cwd=tmp_path, check=True, timeout=120)


@pytest.mark.parametrize(
    "page", [ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/internals/*.md"))], ids=manual.name
)
def test_the_source_files_that_a_page_names_exist(page):
    for path in re.findall(r"`(\w+/[\w/]*(?:\.py)?)`", manual.prose(page)):
        folders = (ROOT, *(init.parent for init in (ROOT / "hfusion_py").rglob("__init__.py")))
        assert any((folder / path).exists() for folder in folders), path
