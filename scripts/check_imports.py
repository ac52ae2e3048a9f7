"""Fails if the package's modules import each other in a circle, even from inside a function."""

import sys
from graphlib import CycleError, TopologicalSorter

import grimp

graph = grimp.build_graph("hfusion_py", cache_dir=None)
imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
try:
    TopologicalSorter(imports).prepare()
except CycleError as error:
    sys.exit("an import circle: " + " imports ".join(reversed(error.args[1])))
