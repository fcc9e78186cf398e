"""The code executor of Dify's workflow engine."""

import pytest
from graphon.dsl import SandboxCodeExecutionError, SandboxCodeExecutor
from graphon.dsl.entities import DslCodeSettings
from graphon.nodes.code.entities import CodeLanguage


@pytest.fixture
def run(url, key):
    def run(code, language=CodeLanguage.PYTHON3, key=key, **inputs):
        executor = SandboxCodeExecutor(DslCodeSettings(execution_endpoint=url, execution_api_key=key))
        return executor.execute(language=language, code=code, inputs=inputs)

    return run


def test_a_code_node_uses_pandas_and_its_warning_is_no_error(run):
    code = (
        "import warnings\nimport pandas as pd\n\ndef main(rows):\n    warnings.warn('careful')\n"
        "    return {'means': pd.DataFrame(rows).groupby('ward').kg.mean().to_dict()}"
    )
    rows = [{"ward": "ü", "kg": 70}, {"ward": "ü", "kg": 73}]
    assert run(code, rows=rows) == {"means": {"ü": 71.5}}


def test_a_long_result_is_whole(run):
    assert run("def main(text):\n    return {'text': text * 10}", text="é" * 100_000) == {"text": "é" * 1_000_000}


def test_a_template_is_rendered(run):
    """Dify wraps a template in such Python. Its engine's package does not, so the wrapping is written here."""
    code = (
        "import jinja2\n\ndef main(**inputs):\n    return {'text': jinja2.Template('{{ kg|sum }} kg').render(**inputs)}"
    )
    assert run(code, kg=[70, 73]) == {"text": "143 kg"}


def test_each_failure_names_its_cause(run):
    for cause, call in {
        "ZeroDivisionError": lambda: run("def main():\n    return 1 / 0"),
        "stream_bytes": lambda: run("def main():\n    return {'text': 'x' * 17 * 2**20}"),
        "only Python": lambda: run("function main() {}", CodeLanguage.JAVASCRIPT),
        "401": lambda: run("def main():\n    return {}", key="wrong"),
    }.items():
        with pytest.raises(SandboxCodeExecutionError, match=cause):
            call()
