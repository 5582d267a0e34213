// The operator table. Only the rows in sight exist, so that thousands cost no more than a dozen.

const ROW_HEIGHT = 23;

const COLUMNS = [
  { title: "#", text: (row) => row.index, key: (row) => row.index },
  { title: "Operator", text: (row) => row.op, key: (row) => row.op },
  { title: "Name", text: (row) => make("bdi", {}, row.name), key: (row) => row.name },
  { title: "Placement", text: (row) => row.place, key: (row) => row.place },
  { title: "Error", hint: "Local error", text: (row) => (row.excess > 1 ? "✗ " : "") + row.error, key: (row) => -(row.excess ?? -1) },
  { title: "Cycles", text: (row) => row.cycles?.toLocaleString("en") ?? "–", key: (row) => -(row.cycles ?? -1) },
];

function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Every word must occur somewhere in the row. A number alone, or after #, is an operator's index.
function matcher(query) {
  const index = /^#?(\d+)$/.exec(query.trim());
  if (index) return (row) => row.index === Number(index[1]);
  const region = /^region \d+$/i.exec(query.trim());
  if (region) return (row) => row.place === region[0].toLowerCase();
  const words = query.toLowerCase().split(/\s+/);
  return (row) => {
    const text = `${row.op} ${row.name} ${row.place} ${row.why}`.toLowerCase();
    return words.every((word) => text.includes(word));
  };
}

class OperatorTable {
  constructor(element, onSelect) {
    Object.assign(this, { element, onSelect, all: [], rows: [], query: "", order: COLUMNS[0], selected: null });
    this.head = make("div", { className: "head", role: "row" });
    for (const column of COLUMNS) {
      const properties = { role: "columnheader", title: `Sort by ${(column.hint ?? column.title).toLowerCase()}`, onclick: () => this.sortBy(column) };
      this.head.append(make("span", properties, column.title));
    }
    this.body = make("div", { className: "rows", role: "rowgroup" });
    element.append(this.head, this.body);
    element.addEventListener("scroll", () => this.draw());
    this.body.addEventListener("click", (event) => {
      const row = event.target.closest("[data-index]");
      if (row) onSelect(Number(row.dataset.index));
    });
    element.addEventListener("keydown", (event) => {
      const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
      if (!step) return;
      event.preventDefault();
      this.step(step);
    });
    this.observer = new ResizeObserver(() => this.select(this.selected));
    this.observer.observe(element);
  }

  show(rows) {
    this.all = rows;
    this.arrange();
  }

  search(query) {
    this.query = query;
    this.element.scrollTop = 0;
    this.arrange();
  }

  sortBy(column) {
    this.order = column;
    this.element.scrollTop = 0;
    this.arrange();
  }

  arrange() {
    const { key } = this.order;
    const collator = new Intl.Collator("en", { numeric: true });
    const compare = (a, b) => (typeof a === "string" ? collator.compare(a, b) : a - b);
    this.rows = this.all.filter(matcher(this.query)).sort((a, b) => compare(key(a), key(b)));
    COLUMNS.forEach((column, place) => this.head.children[place].classList.toggle("sorted", column === this.order));
    this.body.style.height = `${this.rows.length * ROW_HEIGHT}px`;
    this.draw();
  }

  // To the next or the previous row, around the ends.
  step(by) {
    const place = this.rows.findIndex((row) => row.index === this.selected);
    const next = this.rows.at(place < 0 ? 0 : (place + by) % this.rows.length);
    if (next) this.onSelect(next.index);
  }

  select(index) {
    this.selected = index;
    const top = this.rows.findIndex((row) => row.index === index) * ROW_HEIGHT;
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
    const tone = row.excess > 1 ? "fault" : row.place.split(" ")[0];
    const title = [row.op, row.name, row.why].filter(Boolean).join("\n");
    const ariaSelected = String(row.index === this.selected);
    const line = make("div", { className: tone, role: "row", title, ariaSelected }, ...cells);
    line.dataset.index = row.index;
    line.style.cssText = `top:${place * ROW_HEIGHT}px;height:${ROW_HEIGHT}px`;
    return line;
  }
}
