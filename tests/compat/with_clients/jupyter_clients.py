"""Programs that talk to a Jupyter server or gateway."""

import asyncio
import itertools
import json
import os
import subprocess
import sys
import time
from urllib.parse import urlsplit

import nbformat
import pytest

PLOT = "import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()\n"


def test_open_webui_gets_text_and_figures_and_no_frame_that_is_too_large(url, key, tmp_path):
    os.environ.update(WEBUI_SECRET_KEY="unused", DATA_DIR=str(tmp_path))
    from open_webui.utils.code_interpreter import execute_code_jupyter

    ran = asyncio.run(execute_code_jupyter(url, PLOT + "print('é' * 700_000)\ndisplay('x' * 2**20)\n6 * 7", key))
    figure, value = ran["result"].split("\n")
    assert ran["stdout"] == "é" * 700_000 and figure.startswith("data:image/png;base64,") and value == "42"
    assert "text/plain of a value was left out" in ran["stderr"]
    assert "ZeroDivisionError" in asyncio.run(execute_code_jupyter(url, "1 / 0", key))["stderr"]
    assert "401" in asyncio.run(execute_code_jupyter(url, "1", "wrong"))["stderr"]


def test_the_executor_of_autogen_keeps_variables_until_a_restart(url, key, tmp_path):
    from autogen_core import CancellationToken
    from autogen_core.code_executor import CodeBlock
    from autogen_ext.code_executors.docker_jupyter import DockerJupyterCodeExecutor
    from autogen_ext.code_executors.docker_jupyter._jupyter_server import JupyterConnectionInfo

    async def work():
        server = JupyterConnectionInfo("127.0.0.1", use_https=False, port=urlsplit(url).port, token=key)
        async with DockerJupyterCodeExecutor(server, output_dir=tmp_path) as executor:

            def run(*codes):
                return executor.execute_code_blocks([CodeBlock(code, "python") for code in codes], CancellationToken())

            ran = await run("kg = [70, 73]", PLOT + "sum(kg)")
            assert (ran.exit_code, [file.suffix for file in ran.output_files]) == (0, [".png"]) and "143" in ran.output
            await executor.restart()
            assert "NameError" in (await run("kg")).output

    asyncio.run(work())


def test_jupyter_kernel_client_runs_and_interrupts_and_its_kernels_id_is_in_no_list(url, key, api):
    from jupyter_kernel_client import JupyterKernelClient

    with JupyterKernelClient(server_url=url, token=key) as kernel:
        # `print` writes twice, and each write may arrive as an output of its own.
        ran = kernel.execute("from sys import stdout\nkg = 70\nstdout.write('set')\n{'kg': kg}")
        assert [output["output_type"] for output in ran["outputs"]] == ["stream", "execute_result"]
        assert (ran["status"], ran["outputs"][1]["data"]) == ("ok", {"text/plain": "{'kg': 70}"})
        mixed = kernel.execute(
            "for n in 1, 2:\n    !echo ward {n}\n    display(n, display_id=True).update(-n)\n"
            + PLOT
            + "print('end', end='')"
        )
        shown = [output.get("text") or output["data"]["text/plain"] for output in mixed["outputs"]]
        assert shown == ["ward 1\n", "1", "-1", "ward 2\n", "2", "-2", "<Figure figure-1.png>", "end"]
        seen = []

        def interrupt_once_begun(message):
            seen.append(message["content"])
            if message["content"].get("text") == "begun":
                kernel.interrupt()

        kernel.execute_interactive(
            "import time\nstdout.write('begun')\ntime.sleep(25)", output_hook=interrupt_once_begun
        )
        assert [content["ename"] for content in seen if "ename" in content] == ["KeyboardInterrupt"]
        assert kernel.execute("kg")["outputs"][0]["data"]["text/plain"] == "70"
        lists = [api.get(path) for path in ("/api/kernels", "/v1/notebooks", "/v1/executions", "/v1/conversations")]
        assert lists[0].json() and not any(kernel.id.replace("-", "") in each.text.replace("-", "") for each in lists)


def test_an_error_aborts_the_cells_behind_it_and_a_malformed_message_is_named(url, key, api):
    from websockets import ConnectionClosed
    from websockets.sync.client import connect

    id = api.post("/api/kernels").json()["id"]
    with connect(f"ws{url.removeprefix('http')}/api/kernels/{id}/channels", proxy=None) as socket:

        def replies(*requests):
            for kind, content in requests:
                socket.send(json.dumps({"header": {"msg_id": "m", "msg_type": kind}, "content": content}))
            messages = (json.loads(socket.recv(60)) for _ in itertools.count())
            found = (message["content"] for message in messages if message["channel"] == "shell")
            return [next(found) for _ in requests]

        cells = [("execute_request", {"code": code}) for code in ("n = 1", "1 / 0", "n = 2")]
        assert [reply["status"] for reply in replies(*cells)] == ["ok", "error", "aborted"]
        assert replies(("execute_request", {"code": "assert n == 1"}))[0]["status"] == "ok"
        assert "does not support" in replies(("debug_request", {}))[0]["evalue"]
        socket.send("{")
        with pytest.raises(ConnectionClosed, match="not valid JSON"):
            replies(("kernel_info_request", {}))
    assert api.delete(f"/api/kernels/{id}").status_code == 204


def gateway(url, key):
    return os.environ | {"JUPYTER_GATEWAY_URL": url, "JUPYTER_GATEWAY_AUTH_TOKEN": key}


def test_nbconvert_executes_a_notebook_through_the_gateway(url, key, tmp_path):
    cells = ["%matplotlib inline\nimport pandas as pd\nframe = pd.DataFrame({'kg': [70, 73]})", "frame", PLOT]
    nbformat.write(nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells))), tmp_path / "in.ipynb")
    manager = "--ExecutePreprocessor.kernel_manager_class=jupyter_server.gateway.managers.GatewayKernelManager"
    command = [sys.executable, "-m", "nbconvert", "--to=notebook", "--execute", "--output=out", manager, "in.ipynb"]
    subprocess.run(command, cwd=tmp_path, env=gateway(url, key), check=True, timeout=120)
    done = nbformat.read(tmp_path / "out.ipynb", 4)
    nbformat.validate(done)
    assert [[sorted(output.data) for output in cell.outputs] for cell in done.cells] == [
        [],
        [["text/html", "text/plain"]],
        [["image/png", "text/plain"]],
    ]


@pytest.fixture
def jupyter_server(url, key, tmp_path):
    options = ["--ip=127.0.0.1", "--port=0", "--allow-root", "--no-browser", "--IdentityProvider.token=own"]
    env = gateway(url, key) | {"JUPYTER_RUNTIME_DIR": str(tmp_path)}
    server = subprocess.Popen([sys.executable, "-m", "jupyter_server", *options], cwd=tmp_path, env=env)
    try:
        about, deadline = tmp_path / f"jpserver-{server.pid}.json", time.monotonic() + 60
        while not (about.exists() and about.read_text().endswith("}")):
            assert server.poll() is None and time.monotonic() < deadline
            time.sleep(0.1)
        yield json.loads(about.read_text())["url"].rstrip("/")
    finally:
        server.kill()
        server.wait()


def test_jupyter_server_runs_its_kernels_here(jupyter_server, api):
    from jupyter_kernel_client import JupyterKernelClient

    with JupyterKernelClient(server_url=jupyter_server, token="own") as kernel:
        assert kernel.execute("'through' + ' a gateway'")["outputs"][0]["data"]["text/plain"] == "'through a gateway'"
        assert kernel.id in [model["id"] for model in kernel.list_kernels()]
    assert "'through' + ' a gateway'" in [record["code"] for record in api.get("/v1/executions").json()["items"]]
