// The operator table. Only the rows in sight exist, so that thousands cost no more than a dozen.

const ROW_HEIGHT = 23;

// A first click on a column sorts it upwards, or downwards if the largest matter most.
const COLUMNS = [
  { title: "#", text: (row) => row.index, key: (row) => row.index },
  { title: "Operator", text: (row) => row.op, key: (row) => row.op },
  { title: "Name", text: (row) => row.short, key: (row) => row.short },
  { title: "Placement", text: (row) => row.place, key: (row) => row.place },
  { title: "Error", hint: "local error", text: (row) => row.error, key: (row) => row.excess, downwards: true },
  { title: "Cycles", text: (row) => row.cycles?.toLocaleString("en") ?? "–", key: (row) => row.cycles, downwards: true },
];

// Every word must occur somewhere in the row. A number alone, or after #, is an operator's index.
function matcher(query) {
  const index = /^#?(\d+)$/.exec(query.trim());
  if (index) return (row) => row.index === Number(index[1]);
  const region = /^region \d+$/i.exec(query.trim());
  if (region) return (row) => row.place === region[0].toLowerCase();
  const words = query.toLowerCase().split(/\s+/);
  return (row) => {
    const text = `${row.op} ${row.name} ${row.place} ${row.why} ${row.gap}`.toLowerCase();
    return words.every((word) => text.includes(word));
  };
}

class OperatorTable {
  constructor(element, onSelect) {
    Object.assign(this, { element, onSelect, all: [], rows: [], query: "", selected: null });
    this.order = { column: COLUMNS[0], downwards: false };
    this.head = make("div", { className: "head", role: "row" });
    for (const column of COLUMNS) {
      const title = `Sort by ${column.hint ?? column.title.toLowerCase()}`;
      const properties = { role: "columnheader", title, onclick: () => this.sortBy(column) };
      this.head.append(make("span", properties, make("button", {}, column.title)));
    }
    this.body = make("div", { className: "rows", role: "rowgroup" });
    element.append(this.head, this.body);
    element.addEventListener("scroll", () => this.draw());
    this.body.addEventListener("click", (event) => {
      const row = event.target.closest("[data-index]");
      if (row) onSelect(Number(row.dataset.index));
    });
    element.addEventListener("keydown", (event) => this.onKey(event));
    this.observer = new ResizeObserver(() => this.select(this.selected));
    this.observer.observe(element);
  }

  show(rows) {
    this.all = rows;
    // Each row is a grid of its own, so they are all told how much room the longest number needs.
    for (const [name, column] of Object.entries({ index: COLUMNS[0], error: COLUMNS[4], cycles: COLUMNS[5] })) {
      const longest = rows.reduce((most, row) => Math.max(most, String(column.text(row)).length), 0);
      this.element.style.setProperty(`--${name}`, longest);
    }
    this.arrange();
  }

  search(query) {
    this.query = query;
    this.element.scrollTop = 0;
    this.arrange();
  }

  sortBy(column) {
    const downwards = column === this.order.column ? !this.order.downwards : Boolean(column.downwards);
    this.order = { column, downwards };
    this.element.scrollTop = 0;
    this.arrange();
  }

  arrange() {
    const { column, downwards } = this.order;
    const collator = new Intl.Collator("en", { numeric: true });
    const compare = (a, b) => {
      // What is unknown comes last, either way.
      if (a === null || b === null) return (a === null) - (b === null);
      return (typeof a === "string" ? collator.compare(a, b) : a - b) * (downwards ? -1 : 1);
    };
    this.rows = this.all.filter(matcher(this.query)).sort((a, b) => compare(column.key(a), column.key(b)));
    for (const [place, header] of [...this.head.children].entries()) {
      header.ariaSort = COLUMNS[place] !== column ? null : downwards ? "descending" : "ascending";
    }
    this.body.style.height = `${this.rows.length * ROW_HEIGHT}px`;
    this.draw();
  }

  onKey(event) {
    const page = Math.max(1, Math.floor(this.element.clientHeight / ROW_HEIGHT) - 2);
    const action = {
      ArrowDown: () => this.step(1),
      ArrowUp: () => this.step(-1),
      PageDown: () => this.goTo(this.place + page),
      PageUp: () => this.goTo(this.place - page),
      Home: () => this.goTo(0),
      End: () => this.goTo(Infinity),
    }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }

  // Where the selected operator is among the rows on show, or -1.
  get place() {
    return this.rows.findIndex((row) => row.index === this.selected);
  }

  // To the next or the previous row, around the ends.
  step(by) {
    this.goTo(this.place < 0 ? 0 : (this.place + by + this.rows.length) % this.rows.length);
  }

  goTo(place) {
    const row = this.rows[Math.max(0, Math.min(this.rows.length - 1, place))];
    if (row) this.onSelect(row.index);
  }

  select(index) {
    this.selected = index;
    const top = this.place * ROW_HEIGHT;
    const room = this.element.clientHeight - this.head.offsetHeight - ROW_HEIGHT;
    const { scrollTop } = this.element;
    if (top >= 0 && (top < scrollTop || top > scrollTop + room)) this.element.scrollTop = top - room / 2;
    this.draw();
  }

  draw() {
    const first = Math.max(0, Math.floor(this.element.scrollTop / ROW_HEIGHT) - 8);
    const count = Math.ceil(this.element.clientHeight / ROW_HEIGHT) + 16;
    const lines = this.rows.slice(first, first + count).map((row, place) => this.line(row, first + place));
    this.body.replaceChildren(...(lines.length ? lines : [make("p", { className: "note" }, "No operator matches.")]));
  }

  line(row, place) {
    const cells = COLUMNS.map((column) => make("span", { role: "cell" }, column.text(row)));
    const tone = row.excess > 1 ? "fault" : row.gap ? "gap" : row.place.split(" ")[0];
    const title = [row.op, row.name, row.why, row.gap].filter(Boolean).join("\n");
    const ariaSelected = String(row.index === this.selected);
    const line = make("div", { className: tone, role: "row", title, ariaSelected }, ...cells);
    line.dataset.index = row.index;
    line.style.cssText = `top:${place * ROW_HEIGHT}px;height:${ROW_HEIGHT}px`;
    return line;
  }
}
