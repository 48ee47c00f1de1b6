"""The chart as the real Helm renders it, and its containers as a kubelet would set them up."""

import json
import subprocess
from base64 import b64decode
from functools import cache
from pathlib import Path

import yaml

from tests.shipping.compose import ROOT, SERVE, settings_of
from updater.local.packages import install_packages
from updater.progress import Progress

CHART = ROOT / "deploy/helm"
FIVE_UPDATERS, OWN_TABLE, EXISTING = (
    CHART / f"values-{name}.yaml" for name in ("five-updaters", "own-table", "existing")
)
KIBANA_INSTALL = ["kibana_url"]


@cache
def helm_program():
    return install_packages("helm", ["kubernetes-helm"], Progress()) / "bin/helm"


def helm(*arguments, kubeconfig="/dev/null", **values):
    """`values` win over any values file among the arguments. The developer's own cluster is never named."""
    command = [helm_program(), *arguments, *(["--values=-"] if values else [])]
    environment = {"KUBECONFIG": str(kubeconfig), "HOME": str(Path(kubeconfig).parent)}
    return subprocess.run(command, input=json.dumps(values), env=environment, capture_output=True, text=True)


def render(*examples, release="shop", chart=CHART, **values):
    outcome = helm("template", release, chart, *(f"--values={example}" for example in examples), **values)
    assert outcome.returncode == 0, outcome.stderr
    return Objects(each for each in yaml.load_all(outcome.stdout, yaml.CSafeLoader) if each)


class Objects(list):
    def of_kind(self, *kinds):
        return {each["metadata"]["name"]: each for each in self if each["kind"] in kinds}

    def pod_specs(self, *kinds):
        return {name: each["spec"]["template"]["spec"] for name, each in self.of_kind(*kinds).items()}

    def variables(self, container):
        """A later source wins, and `env` wins over them all."""
        found = {}
        for source in container["envFrom"]:
            found |= self._data(source)
        for each in container["env"]:
            if "value" in each:
                found[each["name"]] = each["value"]
                continue
            (reference,) = each["valueFrom"].values()
            data = self._data(each["valueFrom"])
            if reference["key"] in data or not reference.get("optional"):
                found[each["name"]] = data[reference["key"]]
        return found

    def _data(self, source):
        ((kind, reference),) = source.items()
        if kind.startswith("configMap"):
            return self.of_kind("ConfigMap")[reference["name"]]["data"]
        encoded = self.of_kind("Secret")[reference["name"]]["data"]
        return {name: b64decode(value).decode() for name, value in encoded.items()}

    def environment(self, pod_spec, container, root):
        """The container's variables, with its ConfigMap volumes written out under `root`."""
        volumes = {volume["name"]: volume for volume in pod_spec["volumes"]}
        for mount in container["volumeMounts"]:
            folder = Path(f"{root}{mount['mountPath']}")
            folder.mkdir(parents=True, exist_ok=True)
            if source := volumes[mount["name"]].get("configMap"):
                for name, text in self.of_kind("ConfigMap")[source["name"]]["data"].items():
                    (folder / name).write_text(text)
        variables = self.variables(container)
        if "MAPPINGS_DIR" in variables:
            variables["MAPPINGS_DIR"] = f"{root}{variables['MAPPINGS_DIR']}"
        return variables

    def settings(self, pod_spec, root):
        """What the real loader makes of each container's environment, in the order in which they run."""
        needs = {"serve": SERVE, "kibana install": KIBANA_INSTALL}
        return [
            settings_of({"environment": self.environment(pod_spec, each, root)}, needs[" ".join(each["args"])])
            for each in (*pod_spec.get("initContainers", []), *pod_spec["containers"])
        ]
