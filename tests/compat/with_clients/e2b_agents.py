"""Agent frameworks that reach their sandbox through E2B's SDK."""

import asyncio
import io
from pathlib import Path

import pytest
from agents.extensions.sandbox.e2b import E2BSandboxClient, E2BSandboxClientOptions
from agents.sandbox import Manifest
from agents.sandbox.entries import File
from smolagents import AgentError, FinalAnswerTool
from smolagents.monitoring import AgentLogger, LogLevel
from smolagents.remote_executors import E2BExecutor


def test_the_executor_of_smolagents_runs_steps_to_a_long_final_answer():
    executor = E2BExecutor(["numpy"], AgentLogger(LogLevel.OFF))
    try:
        executor.send_tools({"final_answer": FinalAnswerTool()})
        executor.send_variables({"weights": [70, 73]})
        step = executor("total = sum(weights)\nprint('summed')\ntotal")
        assert (step.output, step.logs.strip(), step.is_final_answer) == ("143", "summed", False)
        with pytest.raises(AgentError, match="ZeroDivisionError"):
            executor("total / 0")
        last = executor("final_answer({'rows': [total] * 5000})")
        assert (last.output, last.is_final_answer) == ({"rows": [143] * 5000}, True)
    finally:
        executor.cleanup()


def test_the_sandbox_client_of_openai_agents_runs_commands_and_carries_a_workspace_over():
    async def work():
        client, options = E2BSandboxClient(), E2BSandboxClientOptions(sandbox_type="e2b")
        manifest = Manifest(entries={"in/kg.txt": File(content=b"70\n73\n")})
        async with await client.create(manifest=manifest, options=options) as session:
            done = await session.exec("awk '{n += $1} END {print n}' in/kg.txt | tee sum.txt")
            assert (done.exit_code, done.stdout) == (0, b"143\n")
            await session.write(Path("note.txt"), io.BytesIO(b"note"))
            archive = await session.persist_workspace()
        async with await client.create(options=options) as session:
            await session.hydrate_workspace(archive)
            assert [(await session.read(Path(name))).read() for name in ("sum.txt", "note.txt")] == [b"143\n", b"note"]

    asyncio.run(work())
