// Runs a request plan with the bearer token in $TOKEN, and accepts every elicitation:
// node authenticated-client.ts [v1]

import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { Client as ClientV1 } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport as TransportV1 } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";

import { plan, runPlan } from "./request-plan.ts";

const url = new URL(String(plan.server));
const clientInfo = { name: "checks", version: "1" };
const capabilities = { elicitation: {} };
const requestInit = { headers: { Authorization: `Bearer ${process.env.TOKEN}` } };
const acceptElicitation = () => ({ action: "accept" as const, content: {} });

if (process.argv[2] === "v1") {
  const client = new ClientV1(clientInfo, { capabilities });
  const transport = new TransportV1(url, { requestInit });
  client.setRequestHandler(ElicitRequestSchema, acceptElicitation);
  await client.connect(transport);
  await runPlan(client, transport.protocolVersion);
} else {
  const mode = plan.handshake ? "legacy" : "auto";
  const client = new Client(clientInfo, { capabilities, versionNegotiation: { mode } });
  client.setRequestHandler("elicitation/create", acceptElicitation);
  await client.connect(new StreamableHTTPClientTransport(url, { requestInit }));
  await runPlan(client, client.getNegotiatedProtocolVersion());
}
