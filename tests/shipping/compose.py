"""The stacks as the real docker-compose resolves them, which needs no Docker engine."""

import json
import re
import subprocess
from functools import cache
from pathlib import Path

from updater.cli.wiring import DATABASE, ENGINE, EXPORT, REDIS, check_needs
from updater.local.packages import install_packages
from updater.progress import Progress
from updater.settings import read_settings

ROOT = Path(__file__).parents[2]
STACK = ROOT / "docker-compose.yml"
DEMO_ENV = ROOT / "deploy/demo.env"
SERVE = (ENGINE, EXPORT, REDIS, DATABASE)


@cache
def tools():
    return install_packages("shipping-tools", ["actionlint", "docker-compose", "shellcheck"], Progress()) / "bin"


def compose_config(file, env_file, *profiles, shell=None):
    """Only `shell` is in the environment, and naming `env_file` keeps the developer's .env out."""
    options = [f"--file={file}", f"--env-file={env_file}", *(f"--profile={profile}" for profile in profiles)]
    command = [tools() / "docker-compose", *options, "config", "--format=json"]
    return subprocess.run(command, env=shell or {}, capture_output=True, text=True, check=False)


def resolve(file, env_file, *profiles, shell=None):
    outcome = compose_config(file, env_file, *profiles, shell=shell)
    assert outcome.returncode == 0, outcome.stderr
    # The output is a compose file again, so each $ is doubled.
    return json.loads(outcome.stdout.replace("$$", "$"))


def filled_example(path, newline="\n", **values):
    """.env.example with its blanks filled in, and further variables appended."""
    values = {
        "GKM_EXPORT_BASIC": "https://mirror.example/geokrety.xml",
        "DATABASE_URL": "postgresql://reader:secret@database.example/geokrety",
        "API_TOKEN": "for-the-page",
        "ELASTIC_PASSWORD": "for-elastic",
        "GRAFANA_PASSWORD": "for-grafana",
        "KIBANA_SYSTEM_PASSWORD": "for-kibana",
        "UPDATER_ES_PASSWORD": "for-updater",
    } | values
    example = (ROOT / ".env.example").read_text()
    text = re.sub(r"(?m)^(\w+)=''$", lambda blank: f"{blank[1]}='{values.pop(blank[1])}'", example)
    path.write_text(text + "".join(f"{name}='{value}'\n" for name, value in values.items()), newline=newline)
    return path


def environment_of(service):
    return {name: value for name, value in service.get("environment", {}).items() if value is not None}


def settings_of(service, needs=SERVE):
    """Raises what the container would print."""
    reading = read_settings(environment_of(service))
    check_needs(reading, needs)
    return reading.valid()
