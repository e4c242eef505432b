import json

from greenroom.core.settings import Settings
from greenroom.deployer.kserve import contains
from greenroom.deployer.templater import inference_service
from greenroom.v1.deployer_pb2 import Template


def test_amounts_that_the_cluster_writes_anew_are_no_drift():
    settings = Settings(store="s3://a/b", kubernetes={"image": "greenroom", "cpus": 1.25})
    wanted = inference_service(Template(deployment_id="model-0123abcd", artifact_digest="sha256:0"), True, settings)

    def with_amounts(memory, cpu):
        text = json.dumps(wanted)
        assert '"32768Mi"' in text and '"1.25"' in text
        return json.loads(text.replace('"32768Mi"', f'"{memory}"').replace('"1.25"', f'"{cpu}"'))

    assert contains(with_amounts("32Gi", "1250m"), wanted)
    assert not contains(with_amounts("32G", "1250m"), wanted) and not contains(with_amounts("32Gi", "1"), wanted)
