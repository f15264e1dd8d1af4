// Opens the view of `display_query_result` in the official Inspector for each case, in both themes,
// and operates it by keyboard. Prints what each view showed, and saves a screenshot of it.
// Usage: node query-view.ts SERVER_URL SCREENSHOT_DIRECTORY < CASES

import { readFile } from "node:fs/promises";
import { json } from "node:stream/consumers";

import { startInspector } from "./inspector.ts";

const [serverUrl = "", directory = ""] = process.argv.slice(2);
const cases = (await json(process.stdin)) as Record<string, Record<string, string>>;
await using inspector = await startInspector();
const report: Record<string, unknown> = {};

for (const [name, toolArguments] of Object.entries(cases)) {
  const view = await inspector.openView(serverUrl, "display_query_result", toolArguments);
  const downloadButton = view.getByRole("button", { name: "Download CSV" });
  await downloadButton.waitFor();
  const colors: string[] = [];
  for (const colorScheme of ["light", "dark"] as const) {
    await inspector.page.emulateMedia({ colorScheme });
    await view.locator(`html[style*="color-scheme: ${colorScheme}"]`).waitFor();
    await view.locator("body").screenshot({ path: `${directory}/${name}-${colorScheme}.png` });
    colors.push(await view.locator("body").evaluate((body) => getComputedStyle(body).color));
  }
  const charts = await view.locator("svg > title").allTextContents();
  if (charts.length > 0) await view.getByRole("button", { name: "Show table" }).press("Enter");

  // Pressing a header twice sorts its column in descending order.
  for (const key of ["Enter", "Space"]) await view.locator("th button").last().press(key);
  const firstRow = await view.locator("tbody tr").first().locator("td").allTextContents();
  const download = inspector.page.waitForEvent("download");
  await downloadButton.press("Enter");
  const csv = await readFile(await (await download).path(), "utf8");
  report[name] = { charts, colors, firstRow, csv };
}
console.log(JSON.stringify(report));
