// Runs a request plan on either version of the official client. See harness/official_clients.py.

import { json } from "node:stream/consumers";

interface RequestPlan {
  server: string | [string, ...string[]];
  handshake: boolean;
  calls: { name: string; arguments: Record<string, unknown> }[];
  reads: string[];
  prompts: { name: string; arguments: Record<string, string> }[];
}

interface Client {
  listTools(): Promise<{ tools: unknown[] }>;
  listResources(): Promise<{ resources: unknown[] }>;
  listResourceTemplates(): Promise<{ resourceTemplates: unknown[] }>;
  listPrompts(): Promise<{ prompts: unknown[] }>;
  callTool(params: RequestPlan["calls"][number]): Promise<unknown>;
  readResource(params: { uri: string }): Promise<unknown>;
  getPrompt(params: RequestPlan["prompts"][number]): Promise<unknown>;
  close(): Promise<void>;
}

export const plan = (await json(process.stdin)) as RequestPlan;

export async function runPlan(client: Client, revision: string | undefined): Promise<void> {
  const lists = {
    tools: (await client.listTools()).tools,
    resources: (await client.listResources()).resources,
    resourceTemplates: (await client.listResourceTemplates()).resourceTemplates,
    prompts: (await client.listPrompts()).prompts,
  };
  const calls = await Promise.all(plan.calls.map((call) => client.callTool(call)));
  const reads = await Promise.all(plan.reads.map((uri) => client.readResource({ uri })));
  const prompts = await Promise.all(plan.prompts.map((prompt) => client.getPrompt(prompt)));
  await client.close();
  console.log(JSON.stringify({ revision, lists, calls, reads, prompts }));
}
