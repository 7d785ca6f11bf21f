"""The package's shape, as docs/architecture.md describes it."""

import ast
import graphlib
from pathlib import Path

import grimp

import hf_margctrl

PACKAGE = Path(hf_margctrl.__file__).parent


def test_no_import_goes_in_a_circle_between_files_or_packages():
    graph = grimp.build_graph("hf_margctrl", cache_dir=None)
    for depth in (2, 3, 4):
        imports = {}
        for module in graph.modules:
            importer = tuple(module.split(".")[:depth])
            imported = {tuple(name.split(".")[:depth]) for name in graph.find_modules_directly_imported_by(module)}
            imports.setdefault(importer, set()).update(imported - {importer})
        graphlib.TopologicalSorter(imports).prepare()


def test_packages_and_decision_thresholds_are_few():
    assert len(list(PACKAGE.glob("*/__init__.py"))) <= 12
    source = (PACKAGE / "shortcuts" / "rules.py").read_text(encoding="utf-8")
    thresholds = [node for node in ast.parse(source).body if isinstance(node, ast.Assign)]
    assert len(thresholds) <= 30
    assert all(source.splitlines()[node.lineno - 2].startswith("#") for node in thresholds), "each gives its reason"
