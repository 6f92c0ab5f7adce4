
// The sequence diagram. Only the rows in view exist.

class Diagram {
  static rowHeight = 28;
  static maxExtent = 8e6; // browsers cannot scroll much further, so beyond it a pixel is worth more
  static maxLanes = 6;

  constructor(onScroll) {
    Object.assign(this, { onScroll, scroller: $("scroller"), shown: [], first: 0, wheeled: 0 });
    this.scroller.onscroll = () => {
      if (this.scroller.scrollTop === this.placed) return;
      this.placed = undefined;
      this.first = Math.round((this.scroller.scrollTop / Math.max(this.travel, 1)) * this.lastFirst);
      this.draw();
    };
    this.scroller.addEventListener("wheel", (e) => this.wheel(e), { passive: false });
    this.scroller.onkeydown = (e) => {
      const rows = { ArrowDown: 1, ArrowUp: -1, PageDown: this.fit, PageUp: -this.fit, Home: -Infinity, End: Infinity }[e.key];
      if (!rows) return;
      e.preventDefault();
      this.goTo(this.first + rows);
    };
  }

  get fit() { return Math.max(Math.floor(this.scroller.clientHeight / Diagram.rowHeight), 1); }
  get lastFirst() { return Math.max(this.shown.length - this.fit, 0); }
  get travel() { return Math.min(this.lastFirst * Diagram.rowHeight, Diagram.maxExtent); }

  wheel(e) {
    if (this.travel < Diagram.maxExtent || e.ctrlKey) return;
    e.preventDefault();
    this.wheeled += e.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? e.deltaY / Diagram.rowHeight : e.deltaY;
    const rows = Math.trunc(this.wheeled);
    this.wheeled -= rows;
    this.goTo(this.first + rows);
  }

  // show keeps the event that was picked, or else the time at the top, in view.
  show(shown) {
    const row = shown.indexOf(this.picked), time = this.first > 0 ? events.time[this.shown[this.first]] : -Infinity;
    this.shown = shown;
    this.chooseLanes();
    $("view").style.height = this.scroller.clientHeight + "px";
    $("extent").style.height = this.scroller.clientHeight + this.travel + "px";
    if (row >= 0) this.goTo(row - (this.fit >> 1));
    else this.goToTime(time);
  }

  goToTime(time) {
    let low = 0;
    for (let high = this.shown.length; low < high; ) {
      const middle = (low + high) >>> 1;
      if (events.time[this.shown[middle]] < time) low = middle + 1;
      else high = middle;
    }
    this.goTo(low);
  }

  goTo(row) {
    this.first = Math.min(Math.max(row, 0), this.lastFirst);
    this.scroller.scrollTop = (this.first / Math.max(this.lastFirst, 1)) * this.travel;
    this.placed = this.scroller.scrollTop;
    this.draw();
  }

  // chooseLanes gives the busiest hosts a line each, and the rest one together.
  chooseLanes() {
    const counts = new Uint32Array(facts.lanes.length);
    for (let n = 0; n < this.shown.length; n++) {
      counts[events.from[this.shown[n]]]++;
      counts[events.to[this.shown[n]]]++;
    }
    const used = [...counts.keys()].filter((lane) => counts[lane]).sort((a, b) => counts[b] - counts[a]);
    const own = used.slice(0, used.length > Diagram.maxLanes ? Diagram.maxLanes - 1 : undefined).sort((a, b) => a - b);
    const names = own.map((lane) => facts.lanes[lane]);
    if (own.length < used.length) names.push(`${used.length - own.length} others`);
    const percent = (place) => (100 * (place + 0.5)) / names.length;
    this.places = facts.lanes.map((_, lane) => percent(own.includes(lane) ? own.indexOf(lane) : own.length));
    const placed = (node, place) => {
      Object.assign(node.style, { left: percent(place) + "%", maxWidth: 100 / names.length - 1 + "%" });
      node.title = names[place];
      return node;
    };
    $("lanes").replaceChildren(...names.map((name, place) => placed(element("span", "", name), place)));
    $("lifelines").replaceChildren(element("div", "track", ...names.map((_, place) => placed(element("i"), place))));
  }

  draw() {
    const rows = Array.from(this.shown.slice(this.first, this.first + this.fit + 1));
    $("rows").replaceChildren(...rows.map((i) => this.row(i)));
    this.onScroll(rows.length ? [events.time[rows[0]], events.time[rows.at(-1)]] : undefined);
  }

  row(i) {
    const kind = events.kind[i] >> 2, outcome = outcomes[events.kind[i] & 3], conn = events.conn[i] >>> 1;
    const { Name, Operation } = facts.kinds[kind], from = this.places[events.from[i]], to = this.places[events.to[i]];
    const label = element("span", "", Operation ? `${Name} ${formatSize(events.size[i])}` : Name);
    const arrow = element("div", "arrow" + (to < from ? " back" : to === from ? " self" : ""), label);
    Object.assign(arrow.style, { left: Math.min(from, to) + "%", width: to === from ? "28px" : Math.abs(to - from) + "%" });
    arrow.style.setProperty("--hue", `var(--${groupOf[kind]})`);
    const took = outcome === "answered" || (outcome === "sent" && events.took[i]) ? formatTime(events.took[i]) : outcome === "sent" ? "" : outcome;
    const cells = [(events.time[i] / 1e9).toFixed(6), conn ? "#" + conn : "", took, detailOf(i)].map((text) => element("span", "", text));
    cells.splice(2, 0, element("div", "track", arrow));
    const row = element("div", `row ${groupOf[kind]} ${outcome}${i === this.picked ? " picked" : ""}`, ...cells);
    row.onclick = () => this.pick(i, row);
    return row;
  }

  pick(i, row) {
    this.picked = i;
    $("rows").querySelector(".picked")?.classList.remove("picked");
    row.classList.add("picked");
    const kind = facts.kinds[events.kind[i] >> 2], conn = events.conn[i] >>> 1, side = events.conn[i] & 1;
    $("chosen").className = "full";
    $("chosen").replaceChildren(element("b", "", kind.Name), " · ", [
      `packet ${events.packet[i]}`,
      conn && `#${conn}, ${"AB"[side]} to ${"BA"[side]}`,
      `${facts.lanes[events.from[i]]} → ${facts.lanes[events.to[i]]}`,
      (kind.Operation || events.size[i]) && plural(events.size[i], "byte"),
      events.kind[i] & 3 && outcomes[events.kind[i] & 3],
      events.took[i] && formatTime(events.took[i]),
      detailOf(i),
    ].filter(Boolean).join(" · "));
  }
}
