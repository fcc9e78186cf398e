"""The Compose files against the binary's own list of settings. scripts/check-compose is what runs them."""

import re
import subprocess

import yaml
from harness.service import BINARY, ROOT

# A value meant for the host would be wrong inside the container.
FIXED_BY_THE_IMAGE = {
    "PYTHON_SANDBOX_DOCKER_HOST",
    "TALLYBOX_DATA_DIR",
    "TALLYBOX_GENERATE_KEY",
    "TALLYBOX_LISTEN",
    "TALLYBOX_PYTHON",
}


def passed_by(file):
    return set(yaml.safe_load((ROOT / file).read_text())["services"]["tallybox"]["environment"])


def test_compose_passes_on_every_setting_and_no_misspelt_one():
    usage = subprocess.run([BINARY, "--help"], capture_output=True, text=True, check=True).stdout
    settings = set(re.findall(r"\[env:\s+(\w+)", usage))
    passed = passed_by("compose.yaml") | passed_by("deploy/compose-ca.yaml") | passed_by("compose-wasm.yaml")
    assert {name for name in settings - passed if "_KUBERNETES_" not in name} == FIXED_BY_THE_IMAGE
    assert {name for name in passed | passed_by("deploy/swarm-stack.yaml") if "TALLYBOX" in name} <= settings


def test_the_postgres_volume_is_the_data_folder_whatever_the_images_own_default():
    postgres = yaml.safe_load((ROOT / "deploy/compose-postgres.yaml").read_text())["services"]["postgres"]
    assert postgres["volumes"] == [f"postgres:{postgres['environment']['PGDATA']}"]
