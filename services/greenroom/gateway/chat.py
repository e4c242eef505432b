"""Passing a conversation to a submission's predictor."""

from tenacity import AsyncRetrying

from greenroom.core import retries
from greenroom.rpc.server import Host
from greenroom.rpc.status import translated
from greenroom.v1.deployer_pb2 import WaitDeploymentRequest
from greenroom.v1.gateway_pb2 import ChatRequest
from greenroom.v1.generation_pb2 import Reply
from greenroom.v1.predictor_pb2 import PredictRequest
from greenroom.v1.submission_pb2 import Submission


async def chat(record: Submission, request: ChatRequest, host: Host) -> Reply:
    predict = PredictRequest(
        conversation=request.conversation,
        formatter=record.formatter if record.HasField("formatter") else None,
        generation_params=record.generation_params,
        seed=request.seed if request.HasField("seed") else None,
    )

    async def once() -> Reply:
        with translated():
            deployment = await host.peers.deployer.WaitDeployment(WaitDeploymentRequest(name=record.deployment))
            return await host.peers.predictor(deployment.address).Predict(predict)

    # A predictor that has just died is back at another address.
    return await AsyncRetrying(**retries.policy(host.settings))(once)
