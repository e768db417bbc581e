// Joins the feeds, the controls and the page's sections.

/** @import { Column } from "./dom.js" */
/** @import { Decoded, List, Nodes, Row, Status, Tags } from "./feed.js" */

import { find, make, table, update } from "./dom.js";
import { Feed } from "./feed.js";
import { count, duration } from "./format.js";
import { tile, tiles, verdict } from "./summary.js";
import { NODE_COLUMNS, ROW_COLUMNS, TAG_COLUMNS } from "./tables.js";

const TYPING_PAUSE_MS = 200;

const search = /** @type {HTMLInputElement} */ (find("#search"));
const sort = /** @type {HTMLSelectElement} */ (find("#sort"));
const snowflake = /** @type {HTMLInputElement} */ (find("#snowflake"));

/** @type {Feed<Status>} */
const status = new Feed({ path: "dashboard/status.json", patience: 5, every: 2, unseen: true, changed: showStatus });
/** @type {Feed<Tags>} */
const tags = new Feed({ path: "dashboard/tags.json", patience: 15, every: 2, changed: showTags });
/** @type {Feed<List<Row>>} */
const rows = new Feed({ path: "dashboard/rows.json", patience: 30, every: 5, changed: showRows });
/** @type {Feed<Nodes>} */
const nodes = new Feed({ path: "dashboard/nodes.json", patience: 15, every: 3, changed: showNodes });
/** @type {Feed<Decoded>} */
const decoded = new Feed({ path: "decodeSnowflakeId", patience: 5, changed: showDecoded });

/** @type {Status | undefined} */
let earlier;
/** @type {number | undefined} */
let snowflakeRate;

function showStatus() {
  const now = status.value;
  if (now && now !== earlier) {
    const sameProcess =
      earlier && now.uptime > earlier.uptime && now.snowflakes >= earlier.snowflakes ? earlier : undefined;
    snowflakeRate = sameProcess && (now.snowflakes - sameProcess.snowflakes) / (now.uptime - sameProcess.uptime);
    earlier = now;
    find("#identity").textContent =
      `${now.address} · cluster ${now.cluster} · up ${duration(now.uptime)} · v${now.version}`;
  }
  find("main").classList.toggle("stale", status.error !== "");
  showSummary();
}

function showSummary() {
  if (!status.value && !status.error) return;
  const { headline, banner } = verdict(status, tags.value, nodes.value);
  update(find("#verdict"), banner);
  document.title = `${headline} · leafd ${status.value?.address ?? ""}`;
  if (status.value) update(find("#tiles"), ...tiles(status.value, snowflakeRate, tags.value));
}

function showTags() {
  showList("#tags", tags.error, tags.value?.list, TAG_COLUMNS, "No tag has been used on this node since it started.");
  showSummary();
}

function showRows() {
  showList("#rows", rows.error, rows.value, ROW_COLUMNS, "The store has no tags yet. TAG CREATE makes one.");
}

function showNodes() {
  showError("#nodes", nodes.error || (nodes.value?.error ?? ""), nodes.error !== "");
  if (nodes.value) {
    find("#nodes h2").textContent = `Nodes, from ${nodes.value.registry}`;
    update(find("#nodes .content"), table(NODE_COLUMNS, nodes.value.nodes));
  }
  showSummary();
}

function showDecoded() {
  const wanted = snowflake.value.trim() !== "";
  showError("#decode", wanted ? decoded.error : "", false);
  if (!wanted || decoded.error || !decoded.value) return update(find("#decode .content"));
  const { timestamp, workerId, sequenceId } = decoded.value;
  const time = new Date(Number.parseInt(timestamp, 10));
  const parts = [
    tile("Time", time.toISOString(), `${time.toLocaleString()} in your time zone`),
    tile("Worker", workerId, ""),
    tile("Sequence", sequenceId, ""),
  ];
  update(find("#decode .content"), make("dl", ...parts));
}

/** @type {(section: string, error: string, stale: boolean) => void} */
function showError(section, error, stale) {
  find(`${section} .error`).textContent = error;
  find(`${section} .content`).classList.toggle("stale", stale);
}

/** @type {<T>(section: string, error: string, list: List<T> | undefined, columns: Column<T>[], none: string) => void} */
function showList(section, error, list, columns, none) {
  showError(section, error, error !== "");
  if (!list) return;
  const empty = make("p.empty", search.value.trim() ? "No tag matches the search." : none);
  update(find(`${section} .content`), list.matches > 0 ? table(columns, list.items) : empty);
  find(`${section} .pager`).hidden = list.pages === 1;
  find(`${section} .pager span`).textContent =
    `${count(list.matches)} tags · page ${count(list.page)} of ${count(list.pages)}`;
  find(`${section} .previous`).toggleAttribute("disabled", list.page === 1);
  find(`${section} .pager .next`).toggleAttribute("disabled", list.page === list.pages);
}

/** @type {(section: string, feed: Feed<unknown>, page: () => number | undefined) => void} */
function turnPages(section, feed, page) {
  for (const [button, step] of Object.entries({ previous: -1, next: 1 })) {
    find(`${section} .pager .${button}`).addEventListener("click", () => feed.ask({ page: `${(page() ?? 1) + step}` }));
  }
}

/** @type {(input: HTMLInputElement, act: () => void) => void} */
function afterTyping(input, act) {
  let timer = 0;
  input.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(act, TYPING_PAUSE_MS);
  });
}

function askLists() {
  return Promise.all([
    tags.ask({ q: search.value, sort: sort.value, page: "1" }),
    rows.ask({ q: search.value, page: "1" }),
  ]);
}

turnPages("#tags", tags, () => tags.value?.list.page);
turnPages("#rows", rows, () => rows.value?.page);
sort.addEventListener("change", () => tags.ask({ sort: sort.value, page: "1" }));
afterTyping(search, askLists);
afterTyping(snowflake, () =>
  snowflake.value.trim() ? decoded.ask({ snowflakeId: snowflake.value.trim() }) : showDecoded(),
);

await Promise.all([status.ask(), nodes.ask(), askLists()]);
// Leaf's /db shows the table, but an alarm comes before it.
if (location.pathname.endsWith("/db") && status.value?.alarms.length === 0) find("#rows").scrollIntoView();
