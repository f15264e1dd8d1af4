// Runs the official Inspector, and opens the views of tools in it in headless Chromium.

import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";

import { type FrameLocator, type Page, chromium } from "playwright-core";

const TIMEOUT_MS = 60_000;

async function findFreePorts(count: number): Promise<string[]> {
  const servers = Array.from({ length: count }, () => createServer().listen(0, "127.0.0.1"));
  await Promise.all(servers.map((server) => once(server, "listening")));
  const ports = servers.map((server) => String((server.address() as AddressInfo).port));
  await Promise.all(servers.map((server) => server[Symbol.asyncDispose]()));
  return ports;
}

export interface Inspector extends AsyncDisposable {
  page: Page;
  /** Calls `tool` on the server at `serverUrl`, and returns the frame of its view. */
  openView(serverUrl: string, tool: string, toolArguments?: object): Promise<FrameLocator>;
}

export async function startInspector(): Promise<Inspector> {
  const [clientPort, sandboxPort, appPort] = await findFreePorts(3);
  const token = randomUUID();
  const inspector = spawn("mcp-inspector", ["--web"], {
    stdio: ["ignore", "pipe", "inherit"],
    env: {
      PATH: process.env.PATH,
      HOME: process.env.HOME,
      HOST: "127.0.0.1",
      CLIENT_PORT: clientPort,
      MCP_SANDBOX_PORT: sandboxPort,
      MCP_APP_ORIGIN_PORT: appPort,
      MCP_AUTO_OPEN_ENABLED: "false",
      MCP_INSPECTOR_SECRET_STORE: "memory",
      MCP_INSPECTOR_API_TOKEN: token,
    },
  });
  process.on("exit", () => inspector.kill());
  // The Inspector prints its address once it listens.
  for await (const chunk of inspector.stdout.iterator({ destroyOnReturn: false })) {
    if (String(chunk).includes(`:${clientPort}`)) break;
  }
  inspector.stdout.resume();

  const browser = await chromium.launch({
    executablePath: "/usr/bin/chromium",
    timeout: TIMEOUT_MS,
  });
  const page = await browser.newPage({ viewport: { width: 1800, height: 1000 } });
  page.setDefaultTimeout(TIMEOUT_MS);
  // The Inspector asks before it saves a view's file.
  page.on("dialog", (dialog) => dialog.accept());
  return {
    page,
    async openView(serverUrl, tool, toolArguments = {}) {
      const query = new URLSearchParams({
        serverUrl,
        transport: "http",
        autoConnect: token,
        openApp: tool,
        appArgs: Buffer.from(JSON.stringify(toolArguments)).toString("base64url"),
        autoOpen: token,
      });
      await page.goto(`http://127.0.0.1:${clientPort}/?${query}`);
      await page.locator('[data-app-status="ready"]').waitFor();
      // The view is in a frame inside the frame of the sandbox.
      return page.frameLocator("iframe").frameLocator("iframe");
    },
    async [Symbol.asyncDispose]() {
      await browser.close();
      inspector.kill();
    },
  };
}
