// Follows the address, keeps the view up to date, and hands each button to what it names.

const POLL_MS = 1000;
// A view is refreshed for at most this share of the time, so that a large one does not keep the daemon busy.
const REFRESH_SHARE = 0.1;

const shown = { generation: 0, isLoading: false, asOf: null, notBefore: 0, counts: null, isCounting: false };
const stateNow = () => JSON.stringify([daemon.state, isUnlocked()]);

function route() {
  const [, view, query] = /^#?([^?]*)\??(.*)$/s.exec(location.hash);
  const given = Object.fromEntries(new URLSearchParams(query));
  return { view: VIEWS.has(view) && (view !== "search" || given.q?.trim()) ? view : "browse", given };
}

async function refresh({ isNew = false } = {}) {
  const { view, given } = route();
  const [generation, began] = [++shown.generation, performance.now()];
  Object.assign(shown, { isLoading: true, asOf: stateNow() });
  let content;
  try {
    content = await VIEWS.get(view)(given);
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    if (error.status !== 400) shown.asOf = null;
    const keepsTheOld = !isNew && !error.status;
    content = !keepsTheOld && h("section.card", {}, heading("This cannot be shown"), error.status === 401 ? howToUnlock() : mark("bad", error.message));
  }
  if (generation !== shown.generation) return false;
  Object.assign(shown, { isLoading: false, notBefore: isNew ? 0 : began + (performance.now() - began) / REFRESH_SHARE });
  if (content) patch(byId("view"), content);
  if (byId("view").querySelector("[data-partial]")) shown.asOf = null;
  document.title = `${byId("view").querySelector("h1")?.textContent.slice(0, 100) ?? "Memory"} · cortex-supervisor`;
  byId("counts").hidden = view !== "browse";
  byId("view").ariaBusy = null;
  refreshCounts();
  return true;
}

async function refreshCounts() {
  const draw = () => patch(byId("counts"), shown.counts ? countsBySort(shown.counts, route().given) : h("p.quiet", {}, "Counting…"));
  if (byId("counts").hidden) return;
  draw();
  if (shown.isCounting || (shown.counts && shown.counts.position === daemon.state?.position)) return;
  shown.isCounting = true;
  shown.counts = await get("counts").catch(() => shown.counts);
  shown.isCounting = false;
  draw();
}

async function navigate({ oldURL } = {}) {
  if (location.hash.startsWith("#key=")) {
    const key = location.hash.slice("#key=".length);
    history.replaceState(null, "", oldURL ?? location.pathname);
    await unlock(key);
  }
  const { view, given } = route();
  dialog.close();
  byId("query").value = view === "search" ? given.q : "";
  for (const tab of byId("tabs").children) tab.ariaCurrent = tab.hash === `#${view}` ? "page" : null;
  byId("view").ariaBusy = "true";
  const turnsHistory = "history" in given;
  if (!(await refresh({ isNew: true })) || !oldURL) return;
  if (turnsHistory) byId("changes")?.scrollIntoView();
  else scrollTo(0, 0);
  if (!turnsHistory && document.activeElement !== byId("query")) focusTheView();
}

const focusTheView = () => byId("view").querySelector("h1")?.focus({ preventScroll: true });

function showNotices(failure) {
  const { filling, detached, error } = daemon.state ?? {};
  byId("connection").dataset.level = failure ? "bad" : "good";
  patch(byId("connection"), failure ? "reconnecting" : "live");
  document.querySelector("main").classList.toggle("stale", Boolean(failure));
  const notices = failure
    ? [mark("bad", `${failure.message} What is shown may be out of date. This page reconnects by itself.`)]
    : [
        filling && mark("warn", "The supervisor is still learning from Cortex what is stored, so some entries may be missing."),
        detached && mark("bad", "The Cortex being served has other data than the archive, which is what this page shows."),
        error && mark("bad", `The latest changes may be missing, as the archive cannot be written: ${error}.`),
      ];
  patch(byId("notices"), notices);
}

// Only a first page is refreshed. On a later one, each new entry would shift the rows that are being read.
function isDue() {
  const { given } = route();
  const mayMove = !(pageIn(given) || pageIn(given, "history")) || shown.asOf === null;
  return mayMove && shown.asOf !== stateNow() && !shown.isLoading && performance.now() > shown.notBefore;
}

async function poll() {
  if (!document.hidden) {
    const failure = await fetchState().catch((error) => error);
    showNotices(failure);
    if (!failure && isDue()) refresh();
    else if (!failure) refreshCounts();
  }
  setTimeout(poll, POLL_MS);
}

function turnRun({ first, page }) {
  if (page === null) openRuns.delete(first);
  else openRuns.set(first, page);
  refresh();
}

const BUTTONS = { forget, forgetSubject, undo, turnRun, turnPlan, confirm: carryOut, close: () => dialog.close() };

// The second click of a double click is dropped, or it could confirm or close what the first has only just brought up.
document.addEventListener("click", ({ target, detail }) => {
  const pressed = target.closest("button[data-do]");
  if (pressed && !(detail > 1 && pressed.closest(".buttons"))) BUTTONS[pressed.dataset.do](JSON.parse(pressed.dataset.with));
});

dialog.addEventListener("close", async () => {
  if (dialog.open) return;
  const job = asking;
  asking = null;
  abandon(job);
  patch(dialog);
  if (job?.isConfirmed) await refresh();
  if (document.activeElement === document.body) focusTheView();
});

byId("search").addEventListener("submit", (event) => {
  event.preventDefault();
  const q = byId("query").value.trim();
  location.hash = q ? address("search", { q }) : "#browse";
});

document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === byId("query") || event.ctrlKey || event.metaKey || dialog.open) return;
  event.preventDefault();
  byId("query").select();
  byId("query").focus();
});

addEventListener("hashchange", navigate);
fetchState().then(showNotices, showNotices).then(navigate).then(poll);
