// The view of `display_query_result`. It gets a finished chart and CSV file from the server, and
// inserts the values of the table only as text.

const PAGE_ROW_COUNT = 500;
const NUMBER_PATTERN = /^-?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d+)?$/i;

const select = (selector) => document.querySelector(selector);
const collator = new Intl.Collator();
const pendingRequests = new Map();
let hostCapabilities = {};
let lastRequestId = 0;
let result;
let visibleRowCount = PAGE_ROW_COUNT;

function sendMessage(message) {
  parent.postMessage({ jsonrpc: "2.0", ...message }, "*");
}

function sendRequest(method, params) {
  const id = ++lastRequestId;
  sendMessage({ id, method, params });
  return new Promise((resolve) => pendingRequests.set(id, resolve));
}

function applyHostContext({ theme, styles } = {}) {
  const { style } = document.documentElement;
  if (theme) style.colorScheme = theme;
  for (const [name, value] of Object.entries(styles?.variables ?? {})) {
    if (value) style.setProperty(name, value);
  }
}

function createElement(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function renderRows() {
  const createRow = (cells) => {
    const row = createElement("tr", "");
    for (const [index, cell] of cells.entries()) {
      const className = `${result.alignments[index]} ${cell === null ? "null" : ""}`;
      row.append(createElement("td", String(cell ?? "NULL"), className));
    }
    return row;
  };
  select("tbody").replaceChildren(...result.rows.slice(0, visibleRowCount).map(createRow));
  select("#more").hidden = visibleRowCount >= result.rows.length;
}

// Decimals and large integers arrive as strings, so equal doubles are compared by their digits.
function compareNumbers(first, second) {
  const sign = Number(first) < 0 ? -1 : 1;
  return first - second || sign * collator.compare(String(first), String(second));
}

function sortRows(header, index) {
  const sign = header.ariaSort === "ascending" ? -1 : 1;
  for (const other of header.parentElement.children) other.ariaSort = null;
  header.ariaSort = sign > 0 ? "ascending" : "descending";
  const compare = result.alignments[index] === "number" ? compareNumbers : collator.compare;
  result.rows.sort(({ [index]: first }, { [index]: second }) =>
    first === null || second === null
      ? (first === null) - (second === null)
      : sign * compare(first, second),
  );
  renderRows();
}

function setChartVisibility(isVisible) {
  select("#chart").hidden = !isVisible;
  select("#table").hidden = isVisible;
  select("#toggle").textContent = isVisible ? "Show table" : "Show chart";
}

function showResult({ _meta, content }) {
  result = _meta?.["tercet/display"];
  if (!result) {
    select("#status").textContent = content?.[0]?.text ?? "The query gave no result.";
    return;
  }
  const { columns, rows, svg, truncated } = result;
  const isNumber = (cell) => cell === null || NUMBER_PATTERN.test(cell);
  result.alignments = columns.map((_, index) =>
    rows.every((row) => isNumber(row[index])) ? "number" : "text",
  );
  const createHeader = (name, index) => {
    const header = createElement("th", "", result.alignments[index]);
    header.scope = "col";
    header.append(createElement("button", name));
    header.addEventListener("click", () => sortRows(header, index));
    return header;
  };
  select("thead tr").replaceChildren(...columns.map(createHeader));
  renderRows();
  if (svg) {
    const chart = new DOMParser().parseFromString(svg, "image/svg+xml").documentElement;
    select("#chart").replaceChildren(chart);
  }
  setChartVisibility(Boolean(svg));
  select("#toggle").hidden = !svg;
  select("#download").hidden = false;
  const count = `${rows.length.toLocaleString("en")} ${rows.length === 1 ? "row" : "rows"}`;
  select("#status").textContent = truncated ? `The first ${count}: a limit omitted the rest` : count;
}

function downloadCsv() {
  const [name, mimeType] = ["query-result.csv", "text/csv"];
  // The byte order mark makes Excel read the file as UTF-8.
  const text = `\ufeff${result.csv}`;
  if (hostCapabilities.downloadFile) {
    const contents = [{ type: "resource", resource: { uri: `file:///${name}`, mimeType, text } }];
    sendRequest("ui/download-file", { contents });
    return;
  }
  const href = URL.createObjectURL(new Blob([text], { type: mimeType }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
}

function receiveMessage({ source, data: { id, method, params, result: response } }) {
  if (source !== parent) return;
  if (method === undefined) {
    pendingRequests.get(id)?.(response ?? {});
    pendingRequests.delete(id);
  } else if (method === "ui/notifications/tool-result") {
    showResult(params);
  } else if (method === "ui/notifications/tool-cancelled") {
    select("#status").textContent = "The query was cancelled.";
  } else if (method === "ui/notifications/host-context-changed") {
    applyHostContext(params);
  } else if (method === "ping" || method === "ui/resource-teardown") {
    sendMessage({ id, result: {} });
  } else if (id !== undefined) {
    sendMessage({ id, error: { code: -32601, message: `Unknown method ${method}` } });
  }
}

addEventListener("message", receiveMessage);
select("#toggle").addEventListener("click", () => setChartVisibility(select("#chart").hidden));
select("#download").addEventListener("click", downloadCsv);
select("#more").addEventListener("click", () => {
  visibleRowCount += PAGE_ROW_COUNT;
  renderRows();
});

const host = await sendRequest("ui/initialize", {
  appInfo: { name: "tercet-query-result", version: "1" },
  appCapabilities: {},
  protocolVersion: "2026-01-26",
});
hostCapabilities = host.hostCapabilities ?? {};
applyHostContext(host.hostContext);
sendMessage({ method: "ui/notifications/initialized" });
new ResizeObserver(() => {
  const height = Math.ceil(document.body.getBoundingClientRect().height);
  sendMessage({ method: "ui/notifications/size-changed", params: { height } });
}).observe(document.body);
