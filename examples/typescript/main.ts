// Submits a model and a variant of it, follows their logs, and votes on a battle between them.
//   make stubs
//   GREENROOM_ADDRESS=127.0.0.1:PORT npm --prefix examples/typescript start MODEL

import { createClient, type Interceptor } from "@connectrpc/connect";
import { createGrpcTransport } from "@connectrpc/connect-node";

import { Battle_Winner } from "./stubs/greenroom/v1/arena_pb.js";
import { GatewayService } from "./stubs/greenroom/v1/gateway_pb.js";
import { type Submission, Submission_Status } from "./stubs/greenroom/v1/submission_pb.js";

const { GREENROOM_ADDRESS: address, GREENROOM_TOKEN: token } = process.env;
const model = process.argv[2] ?? "HuggingFaceTB/SmolLM2-135M-Instruct";
if (!address) throw new Error("set GREENROOM_ADDRESS to the gRPC address that `greenroom status` prints");

const withToken: Interceptor = (next) => (request) => {
  if (token) request.header.set("authorization", `Bearer ${token}`);
  return next(request);
};
const baseUrl = address.includes("://") ? address : `http://${address}`;
const gateway = createClient(GatewayService, createGrpcTransport({ baseUrl, interceptors: [withToken] }));

async function deployed(record: Submission): Promise<Submission> {
  for await (const update of gateway.watchSubmission({ name: record.name })) {
    for (const event of update.events) console.log(record.submissionId, event.stage ?? "-", event.message);
    record = update.submission ?? record;
  }
  if (record.status !== Submission_Status.DEPLOYED) throw new Error(record.error?.message);
  return record;
}

const generationParams = { maxInputTokens: 128, maxOutputTokens: 24, bestOf: 2 };
const first = await deployed(await gateway.createSubmission({ model, spec: { generationParams } }));
const calmer = { generationParams: { temperature: 0.6 } };
const second = await deployed(await gateway.resubmitSubmission({ name: first.name, spec: calmer }));

const battle = await gateway.createBattle({
  conversation: { chatHistory: [{ sender: "user", message: "What is a lighthouse for?" }] },
  submissions: [first.submissionId, second.submissionId],
});
console.log({ left: battle.left?.text, right: battle.right?.text });
const decided = await gateway.castVote({ name: battle.name, winner: Battle_Winner.LEFT, voter: "the-example" });
console.log(`voted for ${decided.left?.submissionId} against ${decided.right?.submissionId}`);
