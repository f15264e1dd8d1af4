// Prints the o200k tokens of each tool in the saved catalogue on stdin, by js-tiktoken.

import { readFileSync } from "node:fs";

import { getEncoding } from "js-tiktoken";

type Tool = { name: string; description?: string; inputSchema: unknown };

const o200k = getEncoding("o200k_base");
const countTokens = (value: unknown) => o200k.encode(JSON.stringify(value), [], []).length;

// JavaScript would write `1.0` as `1`, which is not what the server sent.
const { rawJSON } = JSON as unknown as { rawJSON: (text: string) => unknown };
const preserveNumberText = (_key: string, value: unknown, { source = "" } = {}) =>
  typeof value === "number" ? rawJSON(source) : value;

const { tools } = JSON.parse(readFileSync(0, "utf8"), preserveNumberText) as { tools: Tool[] };
const counts = tools.map(({ name, description, inputSchema }) => [
  name,
  { total: countTokens({ name, description, inputSchema }), schema: countTokens(inputSchema) },
]);
console.log(JSON.stringify(Object.fromEntries(counts)));
