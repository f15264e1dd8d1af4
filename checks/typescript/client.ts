// Runs a request plan with the official TypeScript client, in a modern or a handshake revision.

import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

import { plan, runPlan } from "./request-plan.ts";

const { server, handshake } = plan;
const client = new Client(
  { name: "checks", version: "1" },
  { versionNegotiation: { mode: handshake ? "legacy" : "auto" } },
);
await client.connect(
  typeof server === "string"
    ? new StreamableHTTPClientTransport(new URL(server))
    : new StdioClientTransport({ command: server[0], args: server.slice(1) }),
);
await runPlan(client, client.getNegotiatedProtocolVersion());
