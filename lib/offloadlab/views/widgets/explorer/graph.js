// The drawing, with pan and zoom. Its SVG comes from the kernel, where all text is escaped.

const DRAG_THRESHOLD = 4;
const READABLE_SCALE = 0.75;
const NATURAL_SCALE = 1.05;

class GraphPane {
  constructor(element, onClick) {
    this.element = element;
    this.camera = null; // The point of the drawing at the pane's middle, and pixels per unit.
    this.boxes = new Map();
    this.listenToPointer(onClick);
    element.addEventListener("wheel", (event) => this.onWheel(event), { passive: false });
    element.addEventListener("keydown", (event) => this.onKey(event));
    // A pane has no size until its cell is on screen.
    this.observer = new ResizeObserver(() => (this.camera ? this.aim({}) : this.start()));
    this.observer.observe(element);
  }

  // If `steady`, the box named `anchor` stays where it is on screen. Otherwise the view starts at it.
  show(markup, anchor, steady) {
    const before = steady && this.camera && this.frameOf(anchor);
    this.element.innerHTML = markup;
    this.svg = this.element.querySelector("svg");
    const { width, height } = this.svg.viewBox.baseVal;
    this.size = { width, height };
    this.boxes = new Map([...this.svg.querySelectorAll("g[id]")].map((box) => [box.id, box]));
    for (const [id, box] of this.boxes) {
      // Ids would clash between two explorers on one page.
      box.removeAttribute("id");
      box.dataset.box = id.replace(/_\d+$/, "");
    }
    const after = before && this.frameOf(anchor);
    if (after) this.aim({ x: this.camera.x + after.x - before.x, y: this.camera.y + after.top - before.top });
    else this.start(anchor);
  }

  start(focus = this.focus) {
    this.focus = focus;
    this.camera = null;
    const { clientWidth, clientHeight } = this.element;
    if (!this.svg || !clientWidth || !clientHeight) return;
    const fitting = Math.min(clientWidth / this.size.width, clientHeight / this.size.height);
    if (fitting >= READABLE_SCALE * 0.9) return this.fit();
    const scale = Math.max(READABLE_SCALE, Math.min(NATURAL_SCALE, clientWidth / this.size.width));
    const [halfWidth, halfHeight] = [clientWidth / scale / 2, clientHeight / scale / 2];
    const frame = this.frameOf(focus) ?? this.frameOf("input-0") ?? { x: 0, y: 0 };
    const within = (at, half, size) => (size < 2 * half ? size / 2 : Math.max(half, Math.min(size - half, at)));
    this.aim({
      scale,
      x: within(frame.x, halfWidth, this.size.width),
      y: within(frame.y, halfHeight, this.size.height),
    });
  }

  fit() {
    const { width, height } = this.size;
    const scale = Math.min(this.element.clientWidth / width, this.element.clientHeight / height);
    this.aim({ x: width / 2, y: height / 2, scale: Math.min(NATURAL_SCALE, scale * 0.97) });
  }

  aim(change) {
    const { x, y, scale } = (this.camera = { ...this.camera, ...change });
    const [width, height] = [this.element.clientWidth / scale, this.element.clientHeight / scale];
    if (width && height) this.svg.setAttribute("viewBox", `${x - width / 2} ${y - height / 2} ${width} ${height}`);
  }

  pan(right, down) {
    const { x, y, scale } = this.camera;
    const clamp = (at, size) => Math.max(0, Math.min(size, at));
    this.aim({ x: clamp(x + right / scale, this.size.width), y: clamp(y + down / scale, this.size.height) });
  }

  // About the point that many pixels right of and below the middle.
  zoom(factor, right = 0, down = 0) {
    const { x, y, scale } = this.camera;
    const next = Math.max(0.01, Math.min(4, scale * factor));
    const shift = 1 / scale - 1 / next;
    this.aim({ x: x + right * shift, y: y + down * shift, scale: next });
  }

  // In the drawing's units. Graphviz puts everything in one translated group.
  frameOf(id) {
    const box = this.boxes.get(id);
    if (!box) return null;
    const { x, y, width, height } = box.getBBox();
    const { e, f } = box.parentNode.transform.baseVal.consolidate().matrix;
    return { x: x + e + width / 2, y: y + f + height / 2, top: y + f, width, height };
  }

  bringIntoView(id) {
    const frame = this.frameOf(id);
    if (!frame || !this.camera) return;
    const { x, y, scale } = this.camera;
    const inSight =
      (2 * Math.abs(frame.x - x) + frame.width) * scale <= this.element.clientWidth &&
      (2 * Math.abs(frame.y - y) + frame.height) * scale <= this.element.clientHeight;
    if (!inSight || scale < READABLE_SCALE / 2) {
      this.aim({ x: frame.x, y: frame.y, scale: Math.max(scale, READABLE_SCALE) });
    }
  }

  paint(fills) {
    for (const box of this.svg.querySelectorAll("g.node")) {
      const [fill, ink] = fills[box.dataset.box] ?? ["", ""];
      box.querySelector("path, polygon").style.fill = fill;
      for (const text of box.querySelectorAll("text")) text.style.fill = ink;
    }
  }

  mark(className, applies) {
    for (const box of this.svg.querySelectorAll("g.node")) box.classList.toggle(className, applies(box.dataset.box));
  }

  listenToPointer(onClick) {
    let drag = null;
    this.element.addEventListener("pointerdown", (event) => {
      if (event.button === 0) drag = { x: event.clientX, y: event.clientY, target: event.target, moved: false };
    });
    this.element.addEventListener("pointermove", (event) => {
      if (!drag || !event.buttons) return;
      const [right, down] = [drag.x - event.clientX, drag.y - event.clientY];
      if (!drag.moved && Math.hypot(right, down) < DRAG_THRESHOLD) return;
      this.element.setPointerCapture(event.pointerId);
      drag = { x: event.clientX, y: event.clientY, moved: true };
      this.pan(right, down);
    });
    this.element.addEventListener("pointerup", () => {
      const box = drag?.target?.closest("[data-box]");
      // An open region closes by its label only: its frame is too easy to hit by accident.
      if (box && (box.matches(".node") || drag.target.matches("text"))) onClick(box.dataset.box);
      drag = null;
    });
  }

  // The plain wheel keeps scrolling the notebook until the drawing has been clicked.
  onWheel(event) {
    if (event.ctrlKey || event.metaKey) {
      const { left, top, width, height } = this.element.getBoundingClientRect();
      const factor = Math.exp(-Math.max(-60, Math.min(60, event.deltaY)) / 250);
      this.zoom(factor, event.clientX - left - width / 2, event.clientY - top - height / 2);
    } else if (document.activeElement === this.element) this.pan(event.deltaX, event.deltaY);
    else return;
    event.preventDefault();
  }

  onKey(event) {
    const action = {
      ArrowUp: () => this.pan(0, -80),
      ArrowDown: () => this.pan(0, 80),
      ArrowLeft: () => this.pan(-80, 0),
      ArrowRight: () => this.pan(80, 0),
      "+": () => this.zoom(1.3),
      "-": () => this.zoom(1 / 1.3),
    }[event.key];
    if (!action || event.ctrlKey || event.metaKey) return;
    action();
    event.preventDefault();
  }
}
