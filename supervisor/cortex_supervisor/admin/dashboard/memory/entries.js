// The parts that the views share: an entry, a change, a list of either, and a subject's links.

const STORES = { triples: ["triple"], memories: ["memory", "memories"], proofs: ["proof"] };
const ACTIONS = { stored: "add", "stored again": "same", deleted: "remove", "put back": "add", delete: "remove" };

const entryAddress = ({ store, id }) => address("entry", { store, id });
const clientName = (client) => (client === null ? "found in Cortex" : client === "" ? "no name" : stored(client));
const textOf = (entry, part) => stored(entry[part], entry.cut.includes(part));

// An MCP entity goes by its own name and its graph's, and a UUID, as in each of Mayros's memories, by its first part.
function shortName(name, isCut) {
  const [, graph, entity] = /^mcp:v1\/([^/]+)\/(.+)$/s.exec(name.replaceAll("~:", ":")) ?? [];
  if (entity) return [stored(entity, isCut), " ", h("span.graph-name", {}, "MCP", graph !== "default" && [" ", stored(graph)])];
  return stored(name.replace(/\b([0-9a-f]{8})(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b/g, "$1…"), isCut);
}

// Without the part, up to a colon, that the subject begins with too: `app:user:1 app:user:name` reads `name`.
function shortPredicate({ subject, predicate, cut }) {
  const prefix = /^.*:(?=.)/s.exec(predicate.replace(/\/.*/s, ""))?.[0] ?? "";
  return stored(subject.startsWith(prefix) ? predicate.slice(prefix.length) : predicate, cut.includes("predicate"));
}

// A name that was cut short leads to its entry, which has all of it.
function subjectLink(entry, part, isExact = false) {
  const [name, isCut] = [entry[part], entry.cut.includes(part)];
  const href = isCut ? entryAddress(entry) : address("subject", { name });
  return h("a.name", { href, title: name }, isExact ? stored(name, isCut) : shortName(name, isCut));
}

function valueOf(entry, isExact) {
  if (entry.hidden) return h("span.hidden", {}, entry.hidden);
  if ("node" in entry) return h("span.value", {}, h("span.quiet", { "aria-hidden": "true" }, "→\u00a0"), subjectLink(entry, "node", isExact));
  return "json" in entry ? h("span.value.json", {}, textOf(entry, "json")) : h("span.value", {}, textOf(entry, "text"));
}

// Names are shortened, unless `isExact`.
function statement(entry, { withSubject = true, isExact = false } = {}) {
  if (entry.kind === "erased") return h("p.statement.quiet", {}, "An entry that has been erased");
  const names =
    entry.kind === "triple"
      ? [withSubject && [subjectLink(entry, "subject", isExact), " "], h("span.predicate", {}, isExact ? textOf(entry, "predicate") : shortPredicate(entry))]
      : h("span.kind", {}, entry.kind, entry.type ? [" · ", textOf(entry, "type")] : null);
  return h("p.statement", {}, names, " ", valueOf(entry, isExact));
}

function clientLink(word, view, client) {
  return h("span", {}, client === null ? clientName(client) : [word, " ", h("a", { href: address(view, { client }) }, clientName(client))]);
}

const facts = (...parts) => h("p.facts", {}, present(parts).map((part) => h("span", {}, part, " ")));
const source = ({ client }) => clientLink("from", "browse", client);
const forgetButton = ({ store, id }) => button("Forget", "forget", { store, id });

function entryItem(entry, options) {
  const tags = entry.tags ? h("span", {}, "tags: ", textOf(entry, "tags")) : null;
  const details = facts(source(entry), time(entry.at), tags, h("a", { href: entryAddress(entry) }, "details"));
  return h("li.row", { "data-key": entry.id }, h("div", {}, statement(entry, options), details), forgetButton(entry));
}

// Neighbours with one subject, such as the triples of one Mayros memory, stand together under it.
function entryGroups(entries) {
  const groups = [];
  for (const entry of entries) {
    const last = groups.at(-1);
    if (entry.kind === "triple" && !entry.cut.includes("subject") && last?.[0].subject === entry.subject) last.push(entry);
    else groups.push([entry]);
  }
  return groups.map(([first, ...rest]) => {
    if (!rest.length) return entryItem(first);
    const rows = [first, ...rest].map((each) => entryItem(each, { withSubject: false }));
    return h("li.group", { "data-key": `about ${rest.at(-1).id}` }, subjectLink(first, "subject"), h("ol", {}, rows));
  });
}

const actionLabel = (action) => h("span.action", { "data-effect": ACTIONS[action] }, action);

function changeItem({ change, at, client, action, entry }, control, options = {}) {
  const by = options.withClient !== false && clientLink("by", "changes", client);
  const details = facts(by, time(at), change > 0 && `change ${change}`, h("a", { href: entryAddress(entry) }, "details"));
  return h("li.row.change", { "data-key": `${change} ${entry.id}` }, actionLabel(action), h("div", {}, statement(entry, options), details), control);
}

function list(items, otherwise) {
  return items.length ? h("ol.rows", {}, items) : h("p.empty", {}, otherwise);
}

// `turn` makes the link or button that leads to a page.
function pager(page, more, turn, pages) {
  if (!page && !more) return null;
  return h("p.pager", {}, page > 0 && turn(page - 1, "Previous"), h("span.quiet", {}, `Page ${page + 1}`, pages && ` of ${whole(pages)}`), more && turn(page + 1, "Next"));
}

function graph(name, links) {
  const side = (direction, part) => {
    const { items, total } = links[direction];
    if (!items.length) return h(`div.side.${direction}`);
    const nodes = items.map((entry) => {
      const words = [subjectLink(entry, part), h("small", {}, shortPredicate(entry))];
      return h("li", { "data-key": entry.id }, direction === "in" ? words : words.reverse());
    });
    const others = `and ${whole(total - items.length)} more`;
    const all = direction === "in" ? h("a", { href: address("browse", { to: name }) }, others) : `${others} among its facts`;
    if (total > items.length) nodes.push(h("li.others", {}, all));
    const curves = nodes.map((_, index) => {
      const far = (100 * (index + 0.5)) / nodes.length;
      const [from, to] = direction === "in" ? [far, 50] : [50, far];
      return svg("path", { d: `M0 ${from} C50 ${from} 50 ${to} 100 ${to}` });
    });
    const lines = svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" }, curves);
    return h(`div.side.${direction}`, {}, h("ul", { "aria-label": direction === "in" ? "Links to it" : "Its links" }, nodes), h("div.curves", {}, lines));
  };
  return h("div", { id: "graph" }, side("in", "subject"), h("strong.centre", {}, shortName(name)), side("out", "node"));
}

