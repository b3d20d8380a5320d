import json
import re
import shlex
from importlib.util import find_spec
from pathlib import Path

import jsonschema
import pytest
import yaml

from tests.studies import run

CLUSTER = Path(__file__).parents[2] / "cluster"


@pytest.mark.parametrize("cloud", ["aws", "gcp"])
def test_a_launcher_configuration_fits_rays_schema_and_starts_its_workers(cloud):
    schema = Path(find_spec("ray").origin).parent / "autoscaler" / "ray-schema.json"
    config = yaml.safe_load((CLUSTER / f"{cloud}.yaml").read_text())
    jsonschema.validate(config, json.loads(schema.read_text()))
    types = config["available_node_types"]
    assert config["auth_mode"] == "token" and types[config["head_node_type"]]["resources"] == {"CPU": 0}
    assert 0 < types["cpu"]["min_workers"] + types["gpu"]["min_workers"] <= config["max_workers"]


def test_the_rayjob_runs_a_real_command_on_the_workers_that_it_starts():
    job = yaml.safe_load((CLUSTER / "rayjob.yaml").read_text())["spec"]
    _, command, *words = shlex.split(job["entrypoint"])
    assert "Usage" in run(command, *words, "--help")  # An unknown option is refused first.
    cluster = job["rayClusterSpec"]
    replicas = sum(group["replicas"] for group in cluster["workerGroupSpecs"])
    assert int(words[words.index("--workers") + 1]) == replicas
    assert re.findall(r"ray==([\d.]+)", (CLUSTER / "Dockerfile").read_text()) == [cluster["rayVersion"]]
