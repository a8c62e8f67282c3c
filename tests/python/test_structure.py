"""The package's layout: no import cycle, and PyTorch's private names in one place."""

import ast
import graphlib
import re

import pytest
from reference import ROOT

PACKAGE = ROOT / "python"
MODULES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.glob("solgemm/**/*.py")
}
FOLDERS = ["_torch", "_weights", "_ops", "_convert", "integrations"]  # each uses those before it
PRIVATE = re.compile(
    r"\b(torch|nn|forward_ad|Tensor)(\.\w+)*\._(?!_)\w+"
    r"|\._(parameters|buffers|modules|cdata|schema|handle|lines|use_count|\w+_hooks)\b"
    r"|from torch\S* import (.*[ (])?_"
)


def imports(name):
    found = set()
    for node in ast.walk(ast.parse(MODULES[name].read_text())):
        if isinstance(node, ast.ImportFrom):
            members = {f"{node.module}.{alias.name}" for alias in node.names}
            found |= members if members <= MODULES.keys() else {node.module, *members}
    return (found & MODULES.keys()) - {name}


def test_no_import_cycle():
    graph = {name: imports(name) for name in MODULES}
    assert graph["solgemm._ops.launch"] >= {"solgemm._torch", "solgemm._weights.buffer"}
    graphlib.TopologicalSorter(graph).prepare()


@pytest.mark.parametrize("index", range(len(FOLDERS)), ids=FOLDERS)
def test_a_folder_imports_only_those_before_it(index):
    def inside(name, folders):
        return name.startswith(tuple(f"solgemm.{folder}" for folder in folders))

    members = [name for name in MODULES if inside(name, FOLDERS[index : index + 1])]
    assert members
    assert [m for name in members for m in imports(name) if inside(m, FOLDERS[index + 1 :])] == []


def test_pytorchs_private_names_stand_in_one_place():
    users = {name for name, path in MODULES.items() if PRIVATE.search(path.read_text())}
    assert users == {"solgemm._torch", "solgemm._torch.inductor"}
