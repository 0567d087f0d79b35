"""Check the dependencies in pyproject.toml against the code's imports and against Colab's versions."""

import re
import sys
import tomllib
from importlib.metadata import packages_distributions

from docs_build.notebook import find_notebooks, read_notebook
from docs_helpers import ROOT, read_colab_versions, read_lesson_extras
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
IMPORT = re.compile(r"^ *(?:import (\w+)[\w.]*(?: as \w+)?(?: +#.*)?$|from (\w+)[\w.]* import )", re.M)


def get_requirements(*extras):
    lines = PROJECT["dependencies"] + [line for extra in extras for line in EXTRAS[extra]]
    return {canonicalize_name(parsed.name): parsed.specifier for parsed in map(Requirement, lines)}


def find_excluded_packages(requirements, versions):
    return {name for name in requirements.keys() & versions.keys() if versions[name] not in requirements[name]}


def find_imported_distributions(sources):
    modules = {plain or dotted for source in sources for plain, dotted in IMPORT.findall(source)}
    packages = packages_distributions()
    third_party_modules = modules - sys.stdlib_module_names - {"wordle_rl"}
    return {canonicalize_name(packages.get(module, [module])[0]) for module in third_party_modules}


def read_package_sources():
    return [path.read_text(encoding="utf-8") for path in (ROOT / "src").rglob("*.py")]


def test_version_bounds_admit_colab_versions():
    assert find_excluded_packages(get_requirements(*read_lesson_extras()), read_colab_versions()) == set()


def test_version_bounds_admit_constraints():
    pins = re.findall(r"^([\w.-]+)==([\w.]+)", (ROOT / "constraints.txt").read_text(), re.M)
    tested_versions = {canonicalize_name(name): version for name, version in pins}
    assert find_excluded_packages(get_requirements(*EXTRAS), tested_versions) == set()


def test_every_imported_distribution_is_declared():
    undeclared = find_imported_distributions(read_package_sources()) - get_requirements(*EXTRAS).keys()
    assert undeclared <= {"pydantic-core"}  # pydantic pins it


def test_every_dependency_is_imported_by_the_package_or_a_lesson():
    cells = [cell.source for path in find_notebooks(ROOT / "notebooks") for cell in read_notebook(path).cells]
    assert get_requirements().keys() - find_imported_distributions(read_package_sources() + cells) == set()
