// The dialog in which a change is previewed, confirmed, followed to its end, and offered for undoing in turn.

const WAITING_MS = 1000;

const dialog = byId("dialog");
// What the open dialog is about. An answer that arrives for an earlier one is dropped.
let asking = null;

const inWords = (counts) =>
  new Intl.ListFormat("en").format(Object.entries(counts).flatMap(([store, count]) => (count ? [counted(count, ...STORES[store])] : [])));

// The first button does no harm, and it is the one that gets the focus.
function showDialog(job, body, ...buttons) {
  if (job !== asking) return;
  patch(dialog, h("h2", { id: "question" }, job.title()), h("div.body", { "aria-live": "polite" }, body), h("div.buttons", {}, buttons));
  if (!dialog.open) dialog.showModal();
  if (!dialog.contains(document.activeElement)) dialog.querySelector(".buttons button").focus();
}

const closeButton = (label) => button(label, "close", {}, { "data-key": "close", autofocus: "" });

const seeChanges = (what) => `Look under Changes to see ${what}.`;

function showFailure(job, error) {
  showDialog(job, error.status === 401 ? howToUnlock() : mark("bad", error.message), closeButton("Close"));
}

// `title` is a function, since each redrawing needs new nodes.
async function propose(route, wish, title, verb) {
  const job = (asking = { title, verb });
  if (!isUnlocked()) return showDialog(job, howToUnlock(), closeButton("Close"));
  job.preview = crypto.getRandomValues(new Uint32Array(2)).join("-");
  const showWork = ({ compared }) => {
    const soFar = compared > 0 && ` ${counted(compared, "entry", "entries")} so far.`;
    if (job.isPlanning) showDialog(job, [h("p", {}, "Working out what would change…", soFar), h("progress", { "aria-label": "Working" })], closeButton("Cancel"));
  };
  job.isPlanning = true;
  showWork({ compared: 0 });
  const timer = setInterval(() => get("preview/progress", { preview: job.preview }).then(showWork, () => {}), WAITING_MS);
  try {
    job.plan = await post(route, { ...wish, preview: job.preview });
    if (job === asking) showPlan(job, job.plan.steps, 0);
    else abandon(job);
  } catch (error) {
    showFailure(job, error);
  } finally {
    job.isPlanning = false;
    clearInterval(timer);
  }
}

function showPlan(job, { items, more }, page) {
  const { total, add, delete: remove, irreversible, notRestorable, protected: guarded } = job.plan;
  const warnings = [
    guarded > 0 && `This changes ${counted(guarded, "item")} under protected names. It may bring back a revoked secret or permission, or remove a new one.`,
    irreversible > 0 && `This deletes ${counted(irreversible, "item")} that nothing can put back.`,
    notRestorable > 0 && `${counted(notRestorable, "item")} cannot be put back, as no request makes the same.`,
  ];
  const warned = present(warnings).map((text) => mark("warn", text));
  if (!total) {
    const why = job.verb === "Forget" ? "It is gone already." : "These changes cancel out, have been undone already, or were followed by others that stand.";
    return showDialog(job, [h("p", {}, h("strong", {}, "Nothing to change. "), why), warned], closeButton("Close"));
  }
  const effects = [inWords(remove) && `delete ${inWords(remove)}`, inWords(add) && `put back ${inWords(add)}`].filter(Boolean);
  const rows = items.map(({ action, entry }) => h("li.row.change", {}, actionLabel(action), statement(entry, { isExact: true })));
  const notes = [
    job.verb === "Undo" && "Whatever another client has stored too, or has changed since, stays. ",
    add.memories > 0 && "Cortex restarts once at the end, to give memories their dates back; clients are served meanwhile. ",
    !irreversible && "You can undo this afterwards. ",
    job.verb === "Forget" && ["The history keeps what you forget until it expires, or until ", command("history purge"), " erases it."],
  ];
  showDialog(
    job,
    [
      h("p", { id: "effect" }, h("strong", {}, `This will ${effects.join(", and ")}.`)),
      warned,
      h("div.steps", { "data-key": page, tabindex: 0, role: "group", "aria-label": "What will change" }, h("ol.rows", {}, rows)),
      pager(page, more, (to, text) => button(text, "turnPlan", { page: to }, { "data-key": text }), job.plan.pages),
      h("p.quiet", {}, notes),
    ],
    closeButton("Cancel"),
    button(job.verb, "confirm", {}, { class: "primary", "data-key": "confirm" }),
  );
}

async function turnPlan({ page }) {
  const job = asking;
  await get("preview", { preview: job.preview, page }).then((steps) => job.isConfirmed || showPlan(job, steps, page), (error) => showFailure(job, error));
}

async function carryOut() {
  const job = asking;
  const { total } = job.plan;
  const showProgress = (done, note) => {
    const bar = h("progress", { max: total, value: done, "aria-label": "Progress" });
    const goesOn = h("p.quiet", {}, "The daemon finishes this even if you close the page.");
    showDialog(job, [h("p", {}, `${whole(done)} of ${counted(total, "change")} written…`), bar, note, goesOn], closeButton("Close"));
  };
  job.isConfirmed = true;
  showProgress(0);
  let begun;
  try {
    begun = await post("confirm", { preview: job.preview });
    while (job === asking) {
      const progress = await get("progress", { plan: begun.plan });
      if (progress.state === "superseded") return showDialog(job, h("p", {}, "Another undo, restore or purge has begun since this one. ", seeChanges("what each did")), closeButton("Close"));
      if (progress.state === "failed") return showDialog(job, mark("bad", progress.why), closeButton("Close"));
      if (progress.state === "done") return showOutcome(job, { client: begun.client, first: begun.first, last: progress.last }, progress);
      const isWaiting = progress.state === "waiting";
      showProgress(progress.done, isWaiting && mark("warn", `Waiting for Cortex: ${progress.why}. It gets these changes once it can take them.`));
      if (isWaiting) await new Promise((resolve) => setTimeout(resolve, WAITING_MS));
    }
  } catch (error) {
    if (!begun && error.status) return showFailure(job, error);
    const fate = begun ? "The work has begun, and the daemon finishes it by itself, at its next start if need be." : seeChanges("whether the work began");
    showDialog(job, mark("warn", "Contact with the daemon was lost. ", fate), closeButton("Close"));
  }
}

function showOutcome(job, made, { passedOver, rejected }) {
  const notes = [
    passedOver > 0 && mark("warn", `${counted(passedOver, "item")} stayed as another client had left it since the preview.`),
    rejected > 0 && mark("bad", `Cortex refused ${counted(rejected, "write")}. See `, command("queue list"), "."),
  ];
  const again = button("Undo this", "undo", made, { "data-key": "again" });
  const { add, delete: remove } = job.plan;
  const effects = [inWords(remove) && ` Deleted ${inWords(remove)}.`, inWords(add) && ` Put back ${inWords(add)}.`].filter(Boolean);
  const outcome = rejected || passedOver ? mark("warn", h("strong", {}, "Done, but not all of it.")) : mark("good", h("strong", {}, "Done."), effects);
  showDialog(job, [outcome, notes], closeButton("Close"), again);
}

// If this fails, the plan expires by itself.
function abandon(job) {
  if (job?.preview && !job.isConfirmed) post("cancel", { preview: job.preview }).catch(() => {});
}

function forget(entry) {
  return propose("preview/forget", entry, () => "Forget this entry", "Forget");
}

function forgetSubject(subject) {
  return propose("preview/forget-subject", subject, () => ["Forget every fact about ", shortName(subject.name)], "Forget");
}

function undo(span) {
  const { client, first, last } = span;
  const when = last === undefined ? `from change ${first} on` : last === first ? `in change ${first}` : `in changes ${first} to ${last}`;
  return propose("preview/undo", span, () => ["Undo what ", clientName(client), ` did ${when}`], "Undo");
}

