
// The filters, and the parts of the page that they do not change.

const filter = { groups: new Set(), conn: 0, range: undefined, text: "", marks: undefined };
const plot = new Plot($("plot"), { onZoom: zoom, onPick: (time) => diagram.goToTime(time) });
const diagram = new Diagram((range) => plot.mark(range));
let order;

function zoom(range) {
  filter.range = range;
  $("unzoom").hidden = !range;
  update();
}

function search(typed) {
  const number = /(?:^|\s)#(\d+)(?=\s|$)/.exec(typed), text = (number ? typed.replace(number[0], "") : typed).trim();
  filter.conn = Number(number?.[1] ?? 0);
  if (text !== filter.text) Object.assign(filter, { text, marks: text ? matching(text) : undefined });
  for (const button of $("connections").querySelectorAll("button")) button.setAttribute("aria-pressed", Number(button.value) === filter.conn);
  update();
}

function update() {
  const { conn, marks, groups } = filter, { time, took } = events;
  const [start, end] = filter.range ?? [Math.min(time[order[0]] ?? 0, 0), Math.max(facts.duration, 1000)];
  const wanted = groupOf.map((group) => groups.size === 0 || groups.has(group)), shown = new Uint32Array(order.length);
  let count = 0;
  for (let n = 0; n < order.length; n++) {
    const i = order[n];
    if (wanted[events.kind[i] >> 2] && (!conn || events.conn[i] >>> 1 === conn) && (!marks || marks[i]) && time[i] <= end && time[i] + took[i] >= start) {
      shown[count++] = i;
    }
  }
  $("count").textContent = (count < order.length ? formatCount(count) + " of " : "") + plural(order.length, "event");
  plot.show(shown.subarray(0, count), [start, end]);
  diagram.show(shown.subarray(0, count));
}

const total = (field, wanted) => facts.kinds.reduce((sum, kind, k) => sum + (wanted(kind, k) ? kind[field] : 0), 0);

function showTotals() {
  document.title = facts.title + " · weft trace";
  $("title").textContent = facts.title;
  $("when").textContent = facts.packets ? `${formatTime(facts.duration)} from ${facts.start} UTC` : "";
  const count = (name) => total("Count", (kind) => kind.Name === name);
  for (const [name, value, bad] of [
    ["Packets", facts.packets], ["Connections", facts.connections], ["Operations", total("Count", (kind) => kind.Operation)],
    ["Payload", formatSize(total("Bytes", (kind) => kind.Operation))],
    ["Retransmissions", count("retransmit"), true], ["NAKs", count("nak"), true], ["Failed", facts.failed, true],
  ]) {
    $("totals").append(element("div", "", element("dt", "", name), element("dd", bad && value ? "bad" : "", formatCount(value))));
  }
  const warnings = facts.warnings ?? [];
  if (total("Count", () => true) > facts.events) warnings.unshift(`The diagram and the plot have only the first ${plural(facts.events, "event")}.`);
  $("warnings").append(...warnings.map((text) => element("li", "", text)));
  $("warnings").hidden = warnings.length === 0;
}

function showGroups() {
  for (const group of new Set(groupOf)) {
    const count = total("Count", (_, k) => groupOf[k] === group);
    if (count === 0) continue;
    const button = element("button", "", group, element("small", "", formatCount(count)));
    button.value = group;
    button.style.setProperty("--hue", `var(--${group})`);
    button.setAttribute("aria-pressed", false);
    button.onclick = () => {
      if (!filter.groups.delete(group)) filter.groups.add(group);
      button.setAttribute("aria-pressed", filter.groups.has(group));
      update();
    };
    $("groups").append(button);
  }
}

function showConnections() {
  const listed = (facts.listed ?? []).sort((a, b) => b.Failed - a.Failed || a.Number - b.Number);
  for (const c of listed) {
    const work = [plural(c.Operations, "operation"), formatSize(c.Bytes)];
    const button = element("button", "", element("b", "", `#${c.Number} ${c.Transport}`),
      element("span", "end", "A " + c.Ends[0]), element("span", "end", "B " + c.Ends[1]), element("span", "", work.join(", ")),
      element("span", "", c.Retransmits ? plural(c.Retransmits, "retransmission") : ""),
      element("span", c.Failed ? "bad" : "", c.Failed ? "Failed: " + c.Fate : c.Fate || "No end in the capture"));
    button.value = c.Number;
    button.onclick = () => search($("search").value = (filter.conn === c.Number ? "" : `#${c.Number} `) + filter.text);
    $("connections").append(button);
  }
  if (listed.length < facts.connections) $("connections").append(element("p", "", `And ${formatCount(facts.connections - listed.length)} more: filter by # and a number.`));
  if (facts.connections === 0) $("connections").append(element("p", "", "None in this capture."));
}

showTotals();
load().then((loaded) => {
  order = loaded;
  showGroups();
  showConnections();
  $("search").oninput = () => search($("search").value);
  $("unzoom").onclick = () => zoom(undefined);
  addEventListener("resize", update);
  matchMedia("(prefers-color-scheme: dark)").onchange = update;
  search($("search").value);
  document.body.dataset.state = "ready";
}).catch((error) => {
  $("count").textContent = `The events cannot be read: ${error.message}`;
  document.body.dataset.state = "failed";
});
