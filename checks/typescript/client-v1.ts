// Runs a request plan with version 1 of the official TypeScript SDK, which requires the handshake.

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import type { Transport } from "@modelcontextprotocol/sdk/shared/transport.js";

import { plan, runPlan } from "./request-plan.ts";

const { server } = plan;
const transport: Transport =
  typeof server === "string"
    ? new StreamableHTTPClientTransport(new URL(server))
    : new StdioClientTransport({ command: server[0], args: server.slice(1) });

// This client exposes the negotiated revision only to its transport.
let revision: string | undefined;
const setTransportVersion = transport.setProtocolVersion?.bind(transport);
transport.setProtocolVersion = (negotiated) => {
  revision = negotiated;
  setTransportVersion?.(negotiated);
};

const client = new Client({ name: "checks", version: "1" });
await client.connect(transport);
await runPlan(client, revision);
