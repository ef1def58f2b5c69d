"""Rules for the source as a whole, which import-linter cannot state."""

from graphlib import TopologicalSorter

import grimp


def test_no_files_import_one_another_in_a_circle():
    graph = grimp.build_graph("treadle", cache_dir=None)
    # The package itself imports its public names only when they are used.
    imports = {module: graph.find_modules_directly_imported_by(module) - {"treadle"} for module in graph.modules}
    assert set(TopologicalSorter(imports).static_order()) == graph.modules
