"""Only `store/` and `queries/` hold SQL. Everything else asks them."""

import ast
import re

import pytest

from tests.support.lab import PROJECT

PACKAGE = PROJECT / "jobtracker"
MAY_HOLD_SQL = {
    "store",
    "queries",
}
SQL = re.compile(r"\b(SELECT|INSERT (OR \w+ )?INTO|UPDATE \w+ SET|DELETE FROM|PRAGMA|FROM (events|jobs|attempts))\b")
RUNS_SQL = {"execute", "executemany", "executescript", "exec_driver_sql"}
SQL_LIBRARIES = {"sqlalchemy", "sqlmodel"}


def is_sql(node):
    match node:
        case ast.Constant(str(text)):
            return bool(SQL.search(text))
        case ast.Call(ast.Attribute(attr=method)):
            return method in RUNS_SQL
        case ast.Import(names):
            return any(name.name.partition(".")[0] in SQL_LIBRARIES for name in names)
        case ast.ImportFrom(str(module)):
            return module.partition(".")[0] in SQL_LIBRARIES
    return False


def lines_with_sql(source):
    return sorted({node.lineno for node in ast.walk(ast.parse(source)) if is_sql(node)})


def test_no_other_folder_holds_sql():
    outside = [path for path in PACKAGE.rglob("*.py") if path.relative_to(PACKAGE).parts[0] not in MAY_HOLD_SQL]
    assert outside
    assert [f"{path}:{line}" for path in outside for line in lines_with_sql(path.read_text())] == []


@pytest.mark.parametrize(
    "source",
    ['query = f"SELECT {column} FROM {table}"', "store.db.execute(query)", "from sqlmodel import select"],
)
def test_sql_is_noticed_as_text_as_a_call_and_as_an_import(source):
    assert lines_with_sql(source) == [1]
