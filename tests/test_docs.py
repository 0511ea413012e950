"""The documentation's code runs, and says what the package does."""

import doctest
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import pytest

import jaxsched as js

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
MODULES = [
    m.name for m in pkgutil.walk_packages(js.__path__, "jaxsched.") if "__main__" not in m.name
]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def run_doctest(test):
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    outcome = runner.run(test, compileflags=0, out=report.append, clear_globs=False)
    assert outcome.failed == 0, "".join(report)


@every_page
def test_code_blocks_run(page, tmp_path, monkeypatch):
    """A page's `python` and `pycon` blocks share their variables, and run in an empty folder."""
    if re.search(r"^(>>> )?(from|import) flax", page.read_text(), re.M):
        pytest.importorskip("flax")
    monkeypatch.chdir(tmp_path)
    variables = {"__name__": f"docs_{page.stem}"}
    for language, code in re.findall(
        r"^```(python|pycon)\n(.*?)^```", page.read_text(), re.S | re.M
    ):
        if language == "python":
            exec(compile(code, page.name, "exec"), variables)
        else:
            test = doctest.DocTestParser().get_doctest(code, variables, page.name, page.name, 0)
            run_doctest(test)
            variables.update(test.globs)


@every_page
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@every_page
def test_links_name_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / (target or page.name)).read_text(), re.M)
        assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


@pytest.mark.parametrize("name", MODULES)
def test_docstring_examples(name):
    for test in doctest.DocTestFinder().find(importlib.import_module(name), extraglobs={"js": js}):
        run_doctest(test)


def test_the_api_pages_show_every_public_name_once():
    pages = "".join(page.read_text() for page in (ROOT / "docs" / "api").glob("*.md"))
    public = [*js.__all__, *(f"forecast.{name}" for name in js.forecast.__all__), "compat.optax"]
    assert sorted(re.findall(r"^::: jaxsched\.(\S+)", pages, re.M)) == sorted(public)


@pytest.mark.parametrize("name", js.__all__)
def test_every_schedule_has_an_example_and_is_in_the_catalogue(name):
    public = getattr(js, name)
    if inspect.isclass(public) and issubclass(public, js.Schedule) and public is not js.Schedule:
        assert ">>>" in public.__doc__
        assert f"`{name}(" in (ROOT / "docs" / "catalogue.md").read_text()
    else:
        assert public.__doc__


def callables():
    from jaxsched.compat import optax

    modules = (js, optax)
    named = [getattr(module, name) for module in modules for name in module.__all__]
    return [x for x in (*named, js.Schedule.replace) if inspect.isfunction(x) or inspect.isclass(x)]


@pytest.mark.parametrize("public", callables(), ids=lambda public: public.__name__)
def test_help_explains_every_argument(public):
    explained = re.findall(r"^    (\w+): \S", inspect.getdoc(public).partition("Args:")[2], re.M)
    arguments = set(inspect.signature(public).parameters) - {"self", "args", "kwargs"}
    assert set(explained) - {"kwargs"} == arguments
