"""The peers: other ways to run the same code, on the image and with the limits that Tallybox used.

The comparison favours them. Their rows are files in one further layer of the image, so no transfer is timed, and they
get the image's font cache and the service's thread settings.
"""

import base64
import io
import json
import subprocess
import tarfile
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .machine import CORES, docker
from .works import WORKS, Answer, Work, encoded_rows, expect

HERE = Path(__file__).parent
VARIABLES = [*(HERE.parent / "guest/environment.env").read_text().split(), "MPLCONFIGDIR=/tmp/fonts"]
# llm-sandbox's pool runs the Python at this path.
LINK = """import os, sys
os.makedirs("/sandbox/.sandbox-venv/bin")
os.symlink(sys.executable, "/sandbox/.sandbox-venv/bin/python")"""


def _script(work: Work) -> str:
    lines = ["import json", f"data = json.load(open('/rows/{work.count}.json'))" if work.count else ""]
    if not work.draws:
        return "\n".join([*lines, work.code, "print(json.dumps([result, '']))"])
    return "\n".join(
        [
            *lines,
            "import base64, os, shutil",
            "shutil.copytree(os.environ['TALLYBOX_FONT_CACHE'], os.environ['MPLCONFIGDIR'], dirs_exist_ok=True)",
            work.code,
            "print(json.dumps([result, base64.b64encode(open('plot.png', 'rb').read()).decode()]))",
        ]
    )


def _answer(result: Any, png: str) -> Answer:
    return Answer(result, base64.b64decode(png))


def _rows_archive(files: Mapping[str, bytes]) -> bytes:
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(f"rows/{name}")
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return archive.getvalue()


class Peers:
    def __init__(self, image: str, limits: dict[str, Any]) -> None:
        self.image, self.limits = image, limits
        self.flags = [
            *("--rm", "--pull=never", "--network=none", "--read-only", "--user=65534:65534", "--workdir=/workspace"),
            *("--cap-drop=ALL", "--security-opt=no-new-privileges", "--log-driver=none"),
            f"--memory={limits['memory_bytes']}",
            f"--memory-swap={limits['memory_bytes']}",
            f"--cpus={limits['cpus']}",
            f"--pids-limit={limits['processes']}",
            f"--ulimit=nofile={limits['open_files']}",
            f"--tmpfs=/workspace:size={limits['workspace_bytes']},mode=1777,uid=65534",
            f"--tmpfs=/tmp:size={limits['tmp_bytes']},mode=1777",
            *(f"--env={variable}" for variable in VARIABLES),
        ]

    def docker_run(self, work: Work) -> Answer:
        return _answer(*json.loads(docker("run", *self.flags, self.image, "python3", "-c", _script(work))))

    @contextmanager
    def llm_sandbox(self) -> Iterator[Callable[[Work], Answer]]:
        """A session from a full pool for each job. It copies code into its containers, so they cannot be read-only."""
        import llm_sandbox.pool  # type: ignore[import-not-found, import-untyped, unused-ignore]

        memory = self.limits["memory_bytes"]
        pool = llm_sandbox.pool.create_pool_manager(
            config=llm_sandbox.pool.PoolConfig(
                min_pool_size=CORES, max_pool_size=CORES, idle_timeout=None, health_check_interval=3600
            ),
            image=self.image,
            skip_environment_setup=True,
            keep_template=True,
            runtime_configs={
                "network_mode": "none",
                "mem_limit": memory,
                "memswap_limit": memory,
                "nano_cpus": int(self.limits["cpus"] * 1e9),
                "pids_limit": self.limits["processes"],
                "environment": dict(variable.split("=", 1) for variable in VARIABLES),
                # Its idle process ignores SIGTERM, which would add ten seconds a container to the clean-up.
                "stop_signal": "SIGKILL",
            },
        )

        def run(work: Work) -> Answer:
            with llm_sandbox.SandboxSession(pool=pool) as session:
                output = session.run(_script(work))
            expect(output.exit_code == 0, output.stderr)
            return _answer(*json.loads(output.stdout))

        try:
            yield run
        finally:
            pool.close()

    @contextmanager
    def hot_interpreter(self) -> Iterator[Callable[[Work], tuple[float, Answer]]]:
        """Yields a function that runs a workload and returns its milliseconds, timed in the container, and answer."""
        loop = (HERE / "hot_interpreter.py").read_text()
        command = ["docker", "run", "-i", *self.flags, self.image, "python3", "-c", loop]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

            def run(work: Work) -> tuple[float, Answer]:
                assert process.stdin and process.stdout
                print(json.dumps([work.code, work.count, work.draws]), file=process.stdin, flush=True)
                took, result, png = json.loads(process.stdout.readline())
                return took, _answer(result, png)

            yield run


@contextmanager
def beside(record: dict[str, Any], files: Mapping[str, bytes] | None = None) -> Iterator[Peers]:
    """Sets up the peers with the image and the limits that this execution record names.

    Their folder `/rows` holds `files`, or else the rows of each of `WORKS`.
    """
    files = files or {f"{work.count}.json": encoded_rows(work.count) for work in WORKS.values()}
    image = f"tallybox-bench:{uuid.uuid4().hex[:12]}"
    container = docker("create", "--network=none", "--user=0", record["environment"]["image"], "python3", "-c", LINK)
    try:
        docker("cp", "-", f"{container}:/", stdin=_rows_archive(files))
        docker("start", "--attach", container)
        docker("commit", "--change", 'CMD ["python3"]', container, image)
    finally:
        docker("rm", "--force", container)
    try:
        yield Peers(image, record["limits"])
    finally:
        docker("rmi", "--no-prune", image)
