// Opens a report of `tercet check` in Chromium, and prints its rendered content as JSON.
// Usage: node report-page.ts PAGE [SCREENSHOT]

import { pathToFileURL } from "node:url";

import { chromium } from "playwright-core";

const [file = "", screenshot] = process.argv.slice(2);
const browser = await chromium.launch({ executablePath: "/usr/bin/chromium", timeout: 120_000 });
const page = await browser.newPage({ viewport: { width: 1180, height: 600 } });
page.setDefaultTimeout(120_000);

const requests: string[] = [];
const consoleMessages: string[] = [];
page.on("request", (request) => requests.push(request.url()));
page.on("console", (message) => consoleMessages.push(message.text()));
page.on("pageerror", (error) => consoleMessages.push(error.message));
await page.goto(pathToFileURL(file).href);
if (screenshot) await page.screenshot({ path: screenshot, fullPage: true });

const initiallyVisible = await page.locator("#findings li:visible .place").allTextContents();
for (const summary of await page.locator("details:not([open]) > summary").elementHandles()) {
  await summary.click();
}
const bars = await page.locator(".tool").evaluateAll((rows) =>
  rows.map((row) => ({
    name: row.querySelector("code")?.textContent,
    widths: [...row.querySelectorAll("i")].map((segment) => segment.getBoundingClientRect().width),
  })),
);
const text = await page.locator("body").innerText();
const tags = await page
  .locator("*")
  .evaluateAll((elements) => elements.map((element) => element.localName));

await page.setViewportSize({ width: 375, height: 700 });
const mobileWidth = await page.evaluate(() => document.documentElement.scrollWidth);
await browser.close();
console.log(
  JSON.stringify({ requests, consoleMessages, initiallyVisible, bars, text, tags, mobileWidth }),
);
