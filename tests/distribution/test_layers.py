import ast
import re

from petdenoise.resources import BUNDLE_ROOT


def test_imports_run_only_down_the_table_in_the_map_of_the_code():
    table = (BUNDLE_ROOT / "docs" / "contributing.md").read_text().partition("| Job |")[2].partition("\n\n")[0]
    rows = [re.findall(r"`(\w+)`", line.split("|")[1]) for line in table.splitlines()[2:]]
    depth = {folder: number for number, row in enumerate(rows) for folder in row}
    package = BUNDLE_ROOT / "bundle" / "petdenoise"
    assert depth.keys() == {path.parent.name for path in package.glob("*/__init__.py")}

    upward = [
        f"{path.relative_to(package)} imports {node.module}"
        for folder in depth
        for path in (package / folder).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.ImportFrom) and (used := re.match(r"petdenoise\.(\w+)", node.module))
        if depth.get(used[1], len(rows)) < depth[folder]
    ]
    assert upward == []
