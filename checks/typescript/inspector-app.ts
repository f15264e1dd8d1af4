// Opens the view of a tool in the official Inspector. Waits until an element of the view has some
// text, and prints the view's text.
// Usage: node inspector-app.ts SERVER_URL TOOL PATTERN [SCREENSHOT]

import { startInspector } from "./inspector.ts";

const [serverUrl = "", tool = "", pattern = "", screenshot] = process.argv.slice(2);
await using inspector = await startInspector();
try {
  const view = await inspector.openView(serverUrl, tool);
  await view.getByText(new RegExp(pattern)).first().waitFor();
  console.log(await view.locator("body").innerText());
} finally {
  if (screenshot) await inspector.page.screenshot({ path: screenshot });
}
