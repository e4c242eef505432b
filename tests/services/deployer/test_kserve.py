import json

import pytest

from greenroom.core.settings import Settings
from greenroom.deployer.kserve import contains
from greenroom.deployer.templater import inference_service
from greenroom.kube import jobs
from greenroom.v1.deployer_pb2 import Template
from greenroom.workers.devices import Device


def test_quantities_that_the_cluster_normalizes_are_not_drift():
    settings = Settings(store="s3://a/b", kubernetes={"image": "greenroom", "cpus": 1.25})
    wanted = inference_service(Template(deployment_id="model-0123abcd", artifact_digest="sha256:0"), True, settings)

    def with_amounts(memory, cpu):
        text = json.dumps(wanted)
        assert '"32768Mi"' in text and '"1.25"' in text
        return json.loads(text.replace('"32768Mi"', f'"{memory}"').replace('"1.25"', f'"{cpu}"'))

    assert contains(with_amounts("32Gi", "1250m"), wanted)
    assert not contains(with_amounts("32G", "1250m"), wanted) and not contains(with_amounts("32Gi", "1"), wanted)


@pytest.mark.parametrize(("gpu", "devices"), [("nvidia.com/gpu", "cuda"), ("", "cpu")])
def test_a_pod_that_is_given_a_gpu_may_not_fall_back_to_the_cpu(gpu, devices):
    settings = Settings(store="s3://a/b", kubernetes={"image": "greenroom", "gpu": gpu})
    predictor = inference_service(Template(deployment_id="model-0123abcd", artifact_digest="sha256:0"), True, settings)
    job = jobs.manifest("job", "trainer", "host:1", Device("cuda:0", "", 2**30), 1, settings)
    for pod in (predictor["spec"]["predictor"], job["spec"]["template"]["spec"]):
        assert {"name": "GREENROOM_DEVICES", "value": devices} in pod["containers"][0]["env"]


def test_vllm_logs_no_chats():
    template = Template(deployment_id="model-0123abcd", artifact_digest="sha256:0", engine="vllm")
    made = inference_service(template, True, Settings(store="s3://a/b", kubernetes={"image": "greenroom"}))
    assert "--disable_log_requests" in made["spec"]["predictor"]["model"]["args"]
