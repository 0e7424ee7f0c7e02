import gzip
from pathlib import Path

import jsonschema
import pytest
import yaml
from folders import ROOT

DEPLOY = ROOT / "deploy"


def strict(schema):
    """Kubernetes drops keys that a schema does not know, so here they are errors."""
    if not isinstance(schema, dict):
        return schema
    stricter = {key: strict(value) for key, value in schema.items()}
    if isinstance(schema.get("properties"), dict) and "type" in schema:
        stricter.setdefault("additionalProperties", False)
    return stricter


def our_schema(kind):
    return yaml.safe_load(Path(__file__).with_name("kuberay_fields.yaml").read_text())[kind]


def kuberays_schema(kind):
    definition = ROOT.parent / "shared" / "formats" / f"{kind}.crd.yaml.gz"
    if not definition.exists():
        pytest.skip("needs KubeRay's resource definitions")
    versions = yaml.load(gzip.decompress(definition.read_bytes()), yaml.CSafeLoader)["spec"]["versions"]
    (v1,) = [version for version in versions if version["name"] == "v1"]
    return v1["schema"]["openAPIV3Schema"]


@pytest.mark.parametrize("read_schema", [our_schema, kuberays_schema])
@pytest.mark.parametrize("kind", ["raycluster", "rayjob"])
def test_a_manifest_meets_the_schema(kind, read_schema):
    schema = strict(read_schema(kind))
    manifest = yaml.safe_load((DEPLOY / "kuberay" / f"{kind}.yaml").read_text())
    validator = jsonschema.Draft4Validator(schema)
    validator.validate(manifest)
    manifest["spec"].get("rayClusterSpec", manifest["spec"])["headGroupSpec"]["misspelt"] = 1
    assert not validator.is_valid(manifest)


@pytest.mark.parametrize("kind", ["raycluster", "rayjob"])
def test_a_manifest_has_a_token_our_ray_and_both_kinds_of_worker(kind):
    spec = yaml.safe_load((DEPLOY / "kuberay" / f"{kind}.yaml").read_text())["spec"]
    spec = spec.get("rayClusterSpec", spec)
    assert (spec["authOptions"]["mode"], spec["headGroupSpec"]["serviceType"]) == ("token", "ClusterIP")
    assert f"ray=={spec['rayVersion']}" in (ROOT / "constraints.txt").read_text().split()  # The image has this one.
    limits = [group["template"]["spec"]["containers"][0]["resources"]["limits"] for group in spec["workerGroupSpecs"]]
    assert ["nvidia.com/gpu" in each for each in limits] == [False, True]
    assert spec["enableInTreeAutoscaling"]
    for group in spec["workerGroupSpecs"]:
        pod = group["template"]["spec"]
        (lock_folder,) = [each["value"] for each in pod["containers"][0]["env"] if each["name"] == "TUNE_LOCK_DIR"]
        assert pod["initContainers"][0]["command"][-1] == lock_folder


def test_a_standing_heads_store_lies_on_a_volume():
    head = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["head"]
    assert f"head-store:{head['environment']['TUNE_HEAD_STORE']}" in head["volumes"]

    cluster = yaml.safe_load((DEPLOY / "kuberay/raycluster.yaml").read_text())
    claim = yaml.safe_load((DEPLOY / "kuberay/head-store.yaml").read_text())
    pod = cluster["spec"]["headGroupSpec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert container["env"] == [{"name": "TUNE_HEAD_STORE", "value": container["volumeMounts"][0]["mountPath"]}]
    assert pod["volumes"][0]["persistentVolumeClaim"]["claimName"] == claim["metadata"]["name"]


def test_compose_needs_secrets_and_publishes_on_loopback_only():
    for name, service in yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"].items():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        assert ":?" in service["environment"]["AWS_SECRET_ACCESS_KEY" if name == "s3" else "RAY_AUTH_TOKEN"]
