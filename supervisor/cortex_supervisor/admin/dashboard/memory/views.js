// Each view takes the parameters of its address, asks the daemon, and returns what to show. One with a part that is
// marked `data-partial` is asked for again, even if nothing changes.

const KINDS = { triple: "Triples", memory: "Memories", trace: "Triples of traces", proof: "Proofs" };
const SORTS = { kind: "Kinds", namespace: "Namespaces", type: "Types of memory", client: "Clients" };
const FILTERS = { kind: "", namespace: "Namespace ", type: "Memories of type ", client: "Stored by ", to: "Links to " };
const GROUPS_IN_SIGHT = 6;
const MENTIONS = 5;
const MENTIONS_MS = 500;

// For each run that is open, by its first change: the page of it that is shown.
const openRuns = new Map();

const card = (id, title, ...children) => h("section.card", { id, "data-key": id }, h("h2", {}, title), children);
const heading = (title, ...rest) => h("div.heading", {}, h("h1", { tabindex: -1 }, title), rest);
const pageIn = (given, name = "page") => Math.max(0, parseInt(given[name]) - 1 || 0);

function pageLinks(view, given, more, name = "page") {
  const link = (page, label) => h("a", { href: address(view, { ...given, [name]: page > 0 && page + 1 }), "data-key": label }, label);
  return pager(pageIn(given, name), more, link);
}

function groupName(sort, name) {
  if (sort === "kind") return KINDS[name] ?? name;
  if (sort === "client") return clientName(name);
  return name ? stored(sort === "namespace" ? name.replace(/(.):$/s, "$1") : name) : "none";
}

function countsBySort(counts, given) {
  const sections = Object.entries(SORTS).map(([sort, title]) => {
    const { groups, total } = counts[sort];
    const items = groups.map(({ name, count }) => {
      const link = { href: address("browse", { [sort]: name }), "aria-current": given[sort] === name && "true" };
      return h("li", { "data-key": name }, h("a", link, h("span", {}, groupName(sort, name)), " ", h("span.count", {}, whole(count))));
    });
    const rest = items.splice(GROUPS_IN_SIGHT);
    const unlisted = total > groups.length && h("small", {}, `and ${whole(total - groups.length)} smaller ones`);
    const more = rest.length > 0 && h("details", {}, h("summary", {}, `${whole(total - items.length)} more`), h("ul", {}, rest), unlisted);
    return items.length > 0 && h("section", { id: `by-${sort}`, "data-key": sort }, h("h2", {}, title), h("ul", {}, items), more);
  });
  return present(sections).length ? sections : h("p.quiet", {}, "Nothing to count yet.");
}

async function browse(given) {
  const chosen = Object.keys(FILTERS).filter((sort) => sort in given);
  const { items, more } = await get("entries", { ...given, page: pageIn(given) });
  const title = chosen.length ? chosen.map((sort, index) => [index > 0 && ", ", FILTERS[sort], groupName(sort, given[sort])]) : "Newest entries";
  const links = [
    "client" in given && h("a", { href: address("changes", { client: given.client }) }, "Its changes"),
    chosen.length > 0 && h("a", { href: "#browse" }, "Show all"),
  ];
  const nothing = chosen.length || pageIn(given) ? "Nothing here." : "Nothing is remembered yet. What agents store through this daemon appears here as they do.";
  return h("section.card", {}, heading(title, links), list(entryGroups(items), nothing), pageLinks("browse", given, more));
}

async function search(given) {
  const { items, more, total, complete } = await get("search", { ...given, page: pageIn(given) });
  const kinds = [[null, "All"], ["triple", KINDS.triple], ["memory", KINDS.memory]].map(([kind, label]) =>
    h("a.choice", { href: address("search", { q: given.q, kind }), "aria-current": (given.kind ?? null) === kind && "true" }, label),
  );
  return h(
    "section.card",
    { "data-partial": !complete },
    heading([counted(total, "result"), " for “", stored(given.q), "”"], h("div.choices", {}, kinds)),
    !complete && mark("warn", "Not everything has been indexed yet, so some results may be missing."),
    list(items.map((each) => entryItem(each)), "Nothing has these words. Search leaves out traces, protected values and what was deleted."),
    pageLinks("search", given, more),
  );
}

async function historyCard(view, given, about) {
  if (!isUnlocked()) return card("changes", "History", howToUnlock());
  const { items, more } = await get("history", { ...about, page: pageIn(given, "history") });
  const undo = ({ canUndo, client, change }) => canUndo && button("Undo", "undo", { client, first: change, last: change });
  const rows = items.map((each) => changeItem(each, undo(each), { withSubject: false }));
  return card("changes", "History", list(rows, "No change is on record."), pageLinks(view, given, more, "history"));
}

// Memories have no subject, so they are searched for the last part of the subject's name. The time limit keeps the rest
// of the view from waiting for an index that is being built.
async function mentionsCard(name) {
  const q = name.split(/[:/#]/).findLast(Boolean);
  if (!q?.trim()) return null;
  const options = { signal: AbortSignal.timeout(MENTIONS_MS) };
  const found = await get("search", { q, kind: "memory" }, options).catch((error) => ({ complete: error.status === 400 }));
  if (!found.complete) return h("section.card", { id: "mentions", "data-partial": true }, h("p.quiet", {}, "Looking for memories that match…"));
  if (!found.total) return null;
  const all = found.total > MENTIONS && h("p.pager", {}, h("a", { href: address("search", { q, kind: "memory" }) }, `All ${whole(found.total)}`));
  return card("mentions", ["Memories that match “", stored(q), "”"], list(found.items.slice(0, MENTIONS).map((each) => entryItem(each))), all);
}

async function subject(given) {
  const { name = "" } = given;
  const [{ facts: own, links }, past, mentions] = await Promise.all([
    get("subject", { name, page: pageIn(given) }),
    historyCard("subject", given, { subject: name }),
    mentionsCard(name),
  ]);
  const summary = `${counted(own.total, "fact")} · ${counted(links.out.total, "link")} from it · ${whole(links.in.total)} to it`;
  const forgetAll = own.total > 1 && button(`Forget all ${whole(own.total)}`, "forgetSubject", { name });
  const rows = own.items.map((each) => entryItem(each, { withSubject: false }));
  return [
    h("section.card", {}, heading(stored(name), h("span.quiet", {}, summary), forgetAll), links.in.total + links.out.total > 0 && graph(name, links)),
    h(
      "div.columns",
      {},
      h("div", {}, card("known", "Facts", list(rows, "Nothing is known about it now."), pageLinks("subject", given, own.more)), mentions),
      past,
    ),
  ];
}

async function entry(given) {
  const name = { store: given.store ?? "", id: given.id ?? "" };
  const [{ entry: found }, past] = await Promise.all([get(isUnlocked() ? "past-entry" : "entry", name), historyCard("entry", given, name)]);
  if (!found) return [h("section.card", {}, heading("No such entry"), h("p.empty", {}, "It has been deleted, or was never stored.")), past];
  const title = `${found.live ? "A" : "A deleted"} ${found.kind}`;
  const details = facts(source(found), time(found.at), found.tags ? h("span", {}, "tags: ", stored(found.tags)) : null, `id ${found.id}`);
  return [h("section.card", { id: "whole" }, heading(title, found.live && forgetButton(found)), statement(found, { isExact: true }), details), past];
}

async function runItem(run, isOfOne) {
  const { client, first, last, began, ended, latest, canUndo } = run;
  const page = openRuns.get(first);
  const sums = ["stored", "deleted"].map((action) => run[action] > 0 && [h("span.action", { "data-effect": ACTIONS[action] }, `${action} ${whole(run[action])}`), " "]);
  const when = h("time", {}, moment(began), moment(ended) !== moment(began) && ` to ${moment(ended)}`);
  const sample = latest && h("span.sample", {}, statement(latest.entry).textContent);
  const label = [h("strong", {}, clientName(client)), " ", h("span.sums", {}, sums), sample, " ", when];
  const toggle = button(label, "turnRun", { first, page: page === undefined ? 0 : null }, { class: "toggle", "aria-expanded": String(page !== undefined) });
  const line = h("div.line", {}, toggle, canUndo && button("Undo", "undo", { client, first, last }));
  if (page === undefined) return h("li.run", { "data-key": first }, line);

  const { items, more } = await get("run", { client, first, last, page });
  const since = (change, text) => button(text, "undo", { client, first: change });
  const rows = items.map((each) => changeItem(each, each.canUndo && since(each.change, "Undo from here"), { withClient: false }));
  const turn = (to, text) => button(text, "turnRun", { first, page: to }, { "data-key": text });
  const only = !isOfOne && h("a", { href: address("changes", { client }) }, "Only this client");
  const tools = client !== null && h("p.tools", {}, canUndo && since(first, "Undo this run and all that this client did after it"), only);
  return h("li.run", { "data-key": first }, line, h("div.opened", {}, tools, list(rows, "These changes are no longer on record."), pager(page, more, turn)));
}

async function changes(given) {
  const isOfOne = "client" in given;
  const title = heading(isOfOne ? ["Changes by ", clientName(given.client)] : "Recent changes", isOfOne && h("a", { href: "#changes" }, "All clients"));
  if (!isUnlocked()) return h("section.card", {}, title, howToUnlock());
  const { items, more } = await get("runs", { client: given.client, page: pageIn(given) });
  const runs = await Promise.all(items.map((run) => runItem(run, isOfOne)));
  return h("section.card", {}, title, list(runs, "No change is on record."), pageLinks("changes", given, more));
}

const VIEWS = new Map(Object.entries({ browse, search, subject, entry, changes }));

