"""The client's types are those of the OpenAPI spec, and a drift on either side is caught."""

import json

import pytest
from typescript_tools import PACKAGE, SPEC, copy_package, run

GENERATOR = "scripts/generate-types.js"


def changed_spec(folder, *changes):
    spec = json.loads(SPEC.read_text())
    for change in changes:
        change(spec)
    path = folder / "openapi.json"
    path.write_text(json.dumps(spec))
    return path


def rename_a_reply_field(spec):
    fields = spec["components"]["schemas"]["Conversation"]["properties"]
    fields["active_turn"] = fields.pop("current_turn")


def rename_a_parameter(spec):
    parameters = spec["paths"]["/v1/files"]["post"]["parameters"]
    next(each for each in parameters if each["name"] == "name")["name"] = "filename"


def drop_an_error_code(spec):
    spec["components"]["schemas"]["Code"]["enum"].remove("overloaded")


def drop_a_route(spec):
    del spec["paths"]["/v1/tokens"]


def test_the_types_are_those_of_the_spec():
    assert run("node", GENERATOR, "--check", cwd=PACKAGE) == ""


@pytest.mark.parametrize(
    ("change", "complaint"), [(rename_a_reply_field, "differs from the spec"), (drop_a_route, "POST /v1/tokens")]
)
def test_a_change_to_the_spec_is_caught(tmp_path, change, complaint):
    assert complaint in run("node", GENERATOR, "--check", changed_spec(tmp_path, change), cwd=PACKAGE, fails=True)


def test_a_change_to_the_types_is_caught(tmp_path):
    package = copy_package(tmp_path)
    types = package / "src/api.ts"
    types.write_text(types.read_text().replace("supported: boolean", "supported?: boolean"))
    assert "differs from the spec" in run("node", GENERATOR, "--check", SPEC, cwd=package, fails=True)


def test_code_that_the_spec_has_left_behind_does_not_compile(tmp_path):
    package = copy_package(tmp_path)
    spec = changed_spec(tmp_path, rename_a_reply_field, rename_a_parameter, drop_an_error_code)
    run("node", GENERATOR, spec, cwd=package)
    complaints = run("tsc", "--noEmit", cwd=package, fails=True)
    assert all(name in complaints for name in ("current_turn", "filename", "overloaded")), complaints


def test_an_application_gets_the_types_and_no_dependency(workspace):
    app = workspace / "app"
    assert [path.name for path in (app / "node_modules").glob("[!.]*")] == ["tallybox-client"]
    # Deno brings a current TypeScript, whereas the package is built with the oldest that it supports.
    run(
        "deno", "check", "--no-lock", "--node-modules-dir=manual", "usage.ts", cwd=app, DENO_DIR=str(workspace / "deno")
    )
