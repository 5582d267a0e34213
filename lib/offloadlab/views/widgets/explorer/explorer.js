// The explorer's controls, and its conversation with the kernel. It follows graph.js and table.js.

const UPLOAD_PIECE = 4 * 2 ** 20;

const LAYOUT = `
  <div class="toolbar">
    <label>Target <select name="target"></select></label>
    <label>Inputs <select name="inputs"></select></label>
    <input name="number" type="number" min="0" step="1" aria-label="Sample or seed">
    <form><input name="path" aria-label="Path of a model" placeholder="Another model's path" spellcheck="false">
      <button name="open">Open</button></form>
    <button name="upload">Upload…</button><input name="file" type="file" accept=".tflite,.onnx" hidden>
    <button name="expand" title="Fill the screen, or leave it" aria-label="Full screen">⤢</button>
  </div>
  <div class="banner warning message" role="alert" hidden></div>
  <div class="verdict dims"></div>
  <div class="panes">
    <section class="left">
      <div class="toolbar">
        <label>Colour <select name="colour"></select></label>
        <button name="regions"></button>
      </div>
      <div class="stage dims">
        <div class="canvas" tabindex="0" aria-label="Graph. Drag to pan, Ctrl and the wheel to zoom."></div>
        <div class="zoom"><button name="in" title="Zoom in (Ctrl+wheel)">+</button
          ><button name="out" title="Zoom out (Ctrl+wheel)">−</button><button name="fit">Fit</button></div>
      </div>
      <div class="legend dims"></div>
    </section>
    <section class="middle">
      <div class="toolbar">
        <input name="search" type="search" aria-label="Search" spellcheck="false"
          placeholder="Search operator, name, reason or index">
        <span class="matches muted"></span>
        <button name="unpin" hidden></button>
      </div>
      <div class="operators dims" role="grid" tabindex="0" aria-label="Operators"></div>
    </section>
    <section class="right-pane dims">
      <div class="toolbar"><h4></h4><button name="pin"></button></div>
      <div class="detail"></div>
    </section>
    <div class="working" role="status" hidden></div>
  </div>`;

// One request is under way at a time. Of those that wait, a later one replaces an earlier of its kind.
class Conversation {
  constructor(model, onChange) {
    Object.assign(this, { model, onChange, waiting: new Map(), current: null });
  }

  get pending() {
    return [this.current, ...this.waiting.values()].filter(Boolean);
  }

  // `doing` describes a request that makes the result on show out of date.
  ask(kind, content, { doing, buffers } = {}) {
    return new Promise((resolve) => {
      this.waiting.get(kind)?.resolve();
      this.waiting.delete(kind);
      this.waiting.set(kind, { kind, content, doing, buffers, resolve, id: Math.random().toString(36) });
      this.advance();
    });
  }

  heard() {
    if (this.model.get("_answered") !== this.current?.id) return;
    this.current.resolve();
    this.current = null;
    this.advance();
  }

  advance() {
    if (!this.current && this.waiting.size) {
      [this.current] = this.waiting.values();
      this.waiting.delete(this.current.kind);
      this.model.send({ id: this.current.id, ...this.current.content }, undefined, this.current.buffers);
    }
    this.onChange();
  }
}

class ExplorerView {
  constructor(model, root) {
    Object.assign(this, { model, root, selected: model.get("_detail").index, anchor: null });
    root.innerHTML = LAYOUT;
    this.part = (selector) => root.querySelector(selector);
    this.controls = Object.fromEntries([...root.querySelectorAll("[name]")].map((c) => [c.name, c]));
    this.talk = new Conversation(model, () => this.showProgress());
    this.graph = new GraphPane(this.part(".canvas"), (box) => this.onBox(box));
    this.table = new OperatorTable(this.part(".operators"), (index) => this.select(index));
    this.connectControls();
  }

  connectControls() {
    const { target, inputs, number, path, upload, file, colour, regions, search, pin, unpin } = this.controls;
    target.onchange = () => this.change("target", target.value, `Running on ${target.value}`);
    const chooseInputs = () => {
      const which = number.value === "" ? "" : Number(number.value);
      const [name, value] = inputs.value === "all" ? ["sample", "all"] : [inputs.value, which];
      this.change(name, value, "Running those inputs");
    };
    number.onchange = chooseInputs;
    inputs.onchange = () => {
      number.value = 0;
      chooseInputs();
    };
    this.part("form").onsubmit = (event) => {
      event.preventDefault();
      if (path.value.trim()) this.change("model", path.value.trim(), "Opening the model");
    };
    upload.onclick = () => file.click();
    file.onchange = () => file.files[0] && this.upload(file.files[0]).finally(() => (file.value = ""));
    colour.onchange = () => this.change("colour", colour.value);
    regions.onclick = () => {
      this.modelDrawn = null;
      this.change("collapse", !this.anyCollapsed());
    };
    search.oninput = () => {
      this.table.search(search.value);
      this.showMatches();
    };
    search.onkeydown = (event) => event.key === "Enter" && this.table.step(event.shiftKey ? -1 : 1);
    pin.onclick = () => {
      const host = new Set(this.model.get("_choices").host);
      if (!host.delete(this.selected)) host.add(this.selected);
      this.change("host", [...host], "Partitioning again");
    };
    unpin.onclick = () => this.change("host", [], "Partitioning again");
    this.controls.in.onclick = () => this.graph.zoom(1.3);
    this.controls.out.onclick = () => this.graph.zoom(1 / 1.3);
    this.controls.fit.onclick = () => this.graph.fit();
    this.controls.expand.onclick = () =>
      document.fullscreenElement ? document.exitFullscreen() : this.root.requestFullscreen();
  }

  change(name, value, doing) {
    return this.talk.ask(name, { changes: { [name]: value } }, { doing });
  }

  async upload(file) {
    for (let start = 0; start === 0 || start < file.size; start += UPLOAD_PIECE) {
      const buffers = [await file.slice(start, start + UPLOAD_PIECE).arrayBuffer()];
      const upload = { name: file.name, size: file.size, start };
      await this.talk.ask("upload", { upload }, { doing: `Opening ${file.name}`, buffers });
      if (this.model.get("_message")) return;
    }
  }

  onBox(box) {
    const [kind, first, last] = box.split("-").map((part, place) => (place ? Number(part) : part));
    if (kind === "op") this.select(first);
    if (kind === "region") {
      this.anchor = box;
      this.change("region", first);
    }
    // What did not fit in the drawing: go on at the end that is nearest to what did.
    if (kind === "run") this.select(this.graph.frameOf(box).y < this.graph.size.height / 2 ? last : first);
  }

  select(index) {
    this.selected = index;
    this.anchor = null;
    this.showSelection();
    this.change("select", index);
  }

  anyCollapsed() {
    return Boolean(this.part('.canvas .node[data-box^="region-"]'));
  }

  // All at once, whichever traits a message changed, so that no part is ever ahead of another.
  update(changed) {
    const get = (name) => this.model.get(name);
    const reselected = changed.has("_detail") && !this.talk.pending.some(({ kind }) => kind === "select");
    if (reselected) this.selected = get("_detail").index;
    if (changed.has("_verdict")) this.part(".verdict").innerHTML = get("_verdict");
    if (changed.has("_rows")) this.table.show(get("_rows"));
    if (changed.has("_svg")) this.showGraph();
    if (changed.has("_svg") || changed.has("_paint")) this.graph.paint(get("_paint").fills);
    if (changed.has("_svg") || changed.has("_rows")) this.showMatches();
    if (changed.has("_paint")) this.part(".legend").innerHTML = get("_paint").legend;
    if (changed.has("_detail")) this.part(".detail").innerHTML = get("_detail").html;
    if (reselected || changed.has("_rows")) this.showSelection();
    this.part(".message").hidden = !get("_message");
    this.part(".message").textContent = `⚠ ${get("_message")} What is shown below has not changed.`;
    this.talk.heard();
    this.showProgress();
  }

  showGraph() {
    const row = this.table.all.find(({ index }) => index === this.selected);
    const markup = this.model.get("_svg");
    const own = `op-${this.selected}`;
    const nearest = markup.includes(`id="${own}"`) ? own : row?.place.replace(" ", "-");
    const { model } = this.model.get("_choices");
    this.graph.show(markup, this.anchor ?? nearest, model === this.modelDrawn);
    this.modelDrawn = model;
    this.anchor = null;
    this.graph.mark("selected", (box) => box === own);
    this.controls.regions.textContent = this.anyCollapsed() ? "Open regions" : "Collapse regions";
  }

  showSelection() {
    const row = this.table.all.find(({ index }) => index === this.selected);
    this.table.select(this.selected);
    this.graph.mark("selected", (box) => box === `op-${this.selected}`);
    this.graph.bringIntoView(`op-${this.selected}`);
    const title = row ? [`${row.index} ${row.op} `, make("span", { className: "muted" }, row.name)] : [];
    this.part("h4").replaceChildren(...title);
    this.part("h4").title = row?.name ?? "";
  }

  showMatches() {
    const { rows, all, query } = this.table;
    const found = new Set(query ? rows.flatMap((row) => [`op-${row.index}`, row.place.replace(" ", "-")]) : []);
    this.graph.mark("faded", (box) => Boolean(query) && !found.has(box));
    const total = all.length.toLocaleString("en");
    this.part(".matches").textContent = query ? `${rows.length.toLocaleString("en")} of ${total}` : `${total} in all`;
  }

  showProgress() {
    const { pending } = this.talk;
    const doing = pending.findLast((request) => request.doing)?.doing;
    this.root.classList.toggle("stale", Boolean(doing));
    this.root.ariaBusy = String(pending.length > 0);
    this.part(".working").hidden = !pending.length;
    this.part(".working").textContent = `${doing ?? "Waiting for the kernel"}…`;
    this.part(".working").classList.toggle("late", !doing);
    this.part(".detail").classList.toggle("behind", this.model.get("_detail").index !== this.selected);
    this.controls.pin.disabled = Boolean(doing);
    if (!pending.length) this.showChoices();
  }

  // Once all is answered the controls describe what is shown, so a refused choice springs back.
  showChoices() {
    const { target, inputs, number, colour, regions, pin, unpin } = this.controls;
    const choices = this.model.get("_choices");
    const offer = (select, options, chosen) => {
      const wanted = JSON.stringify(options);
      if (select.dataset.options !== wanted) select.replaceChildren(...options.map((o) => new Option(o.at(-1), o[0])));
      select.dataset.options = wanted;
      select.value = chosen;
    };
    offer(target, choices.targets.map((name) => [name]), choices.target);
    offer(colour, choices.colours.map((name) => [name]), this.model.get("_paint").by);
    const total = choices.samples.toLocaleString("en");
    const given = choices.samples > 1 ? [["all", `all ${total} samples`], ["sample", "one sample"]] : [["all", "as given"]];
    const kind = choices.seed !== null ? "seed" : choices.sample !== null && choices.samples > 1 ? "sample" : "all";
    offer(inputs, [...(choices.samples ? given : []), ["seed", "random, seed"]], kind);
    number.hidden = kind === "all";
    number.max = kind === "sample" ? choices.samples - 1 : "";
    number.value = choices.seed ?? choices.sample ?? 0;
    regions.hidden = !choices.regions;
    const pinned = choices.host.includes(this.selected);
    const row = this.table.all.find(({ index }) => index === this.selected);
    pin.hidden = !pinned && !row?.place.startsWith("region");
    pin.textContent = pinned ? "Unpin" : "Pin to host";
    unpin.hidden = !choices.host.length;
    unpin.textContent = `Unpin all (${choices.host.length})`;
  }
}

const TRAITS = ["_choices", "_verdict", "_rows", "_svg", "_paint", "_detail", "_message", "_answered"];

export default {
  render({ model, el }) {
    const root = make("div", { className: "ol live explorer mathjax_ignore" });
    // JupyterLab would otherwise take arrow keys and letters for its own shortcuts.
    root.dataset.lmSuppressShortcuts = "true";
    el.append(root);
    const view = new ExplorerView(model, root);
    view.update(new Set(TRAITS));
    const changed = new Set();
    for (const name of TRAITS) {
      model.on(`change:${name}`, () => {
        if (!changed.size) {
          queueMicrotask(() => {
            const names = new Set(changed);
            changed.clear();
            view.update(names);
          });
        }
        changed.add(name);
      });
    }
    return () => [view.graph, view.table].forEach((pane) => pane.observer.disconnect());
  },
};
