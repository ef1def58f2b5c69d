"""Rules for the source as a whole, which import-linter cannot state."""

import re
from collections import Counter
from graphlib import TopologicalSorter

import grimp

from tests.product.manual import ROOT


def test_no_files_import_one_another_in_a_circle():
    graph = grimp.build_graph("treadle", cache_dir=None)
    # The package itself imports its public names only when they are used.
    imports = {module: graph.find_modules_directly_imported_by(module) - {"treadle"} for module in graph.modules}
    assert set(TopologicalSorter(imports).static_order()) == graph.modules


def test_a_class_name_has_one_meaning():
    sources = (path.read_text() for path in ROOT.glob("src/**/*.py"))
    names = Counter(name for source in sources for name in re.findall(r"^ *class (\w+)[(:]", source, re.M))
    assert [name for name, count in names.items() if count > 1] == []
