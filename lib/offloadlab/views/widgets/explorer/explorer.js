// The explorer's controls. It follows widget.js, conversation.js, graph.js and table.js.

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
  <div class="banner warning message" hidden><span role="alert"></span><button name="dismiss">Dismiss</button></div>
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

class ExplorerView {
  constructor(model, root, life) {
    Object.assign(this, { model, root, life, selected: model.get("_detail").index, anchor: null });
    root.innerHTML = LAYOUT;
    this.part = (selector) => root.querySelector(selector);
    this.controls = Object.fromEntries([...root.querySelectorAll("[name]")].map((c) => [c.name, c]));
    this.talk = new Conversation(model, life, () => this.showProgress());
    this.graph = new GraphPane(this.part(".canvas"), (box) => this.onBox(box));
    this.table = new OperatorTable(this.part(".operators"), (index) => this.select(index));
    this.connectRunControls();
    this.connectViewControls();
  }

  connectRunControls() {
    const { target, inputs, number, path, upload, file, pin, unpin, dismiss } = this.controls;
    target.onchange = () => this.change("target", target.value, `Running on ${target.value}`);
    const chooseInputs = () => {
      this.typing = false;
      const which = number.value === "" ? "" : Number(number.value);
      const [name, value] = inputs.value === "all" ? ["sample", "all"] : [inputs.value, which];
      this.change(name, value, "Running those inputs");
    };
    number.oninput = () => (this.typing = true);
    number.onchange = chooseInputs;
    // The browser reports no change if a number is typed over the one that was there on entering the field.
    number.onblur = () => {
      if (this.typing) chooseInputs();
    };
    number.onkeyup = (event) => {
      if (event.key === "Enter" && this.typing) chooseInputs();
    };
    inputs.onchange = () => {
      number.value = 0;
      number.hidden = inputs.value === "all";
      chooseInputs();
    };
    this.part("form").onsubmit = (event) => {
      event.preventDefault();
      if (path.value.trim()) this.change("model", path.value.trim(), "Opening the model");
    };
    upload.onclick = () => file.click();
    file.onchange = () => file.files[0] && this.upload(file.files[0]).finally(() => (file.value = ""));
    pin.onclick = () => {
      if (pin.ariaDisabled === "true") return;
      const host = new Set(this.model.get("_choices").host);
      if (!host.delete(this.selected)) host.add(this.selected);
      this.change("host", [...host], "Partitioning again");
    };
    // These two buttons go away, and the keyboard's focus must not fall out of the explorer with them.
    unpin.onclick = () => {
      this.table.element.focus();
      this.change("host", [], "Partitioning again");
    };
    dismiss.onclick = () => {
      target.focus();
      this.talk.dismiss();
    };
  }

  connectViewControls() {
    const { colour, regions, search } = this.controls;
    colour.onchange = () => this.change("colour", colour.value);
    regions.onclick = () => {
      this.steady = false;
      this.change("collapse", !this.anyCollapsed());
    };
    search.oninput = () => {
      this.table.search(search.value);
      this.showMatches();
    };
    search.onkeydown = (event) => {
      const step = { Enter: event.shiftKey ? -1 : 1, ArrowDown: 1, ArrowUp: -1 }[event.key];
      if (!step || event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      this.table.step(step);
    };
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
    this.controls.path.value = "";
    for (let start = 0; start === 0 || start < file.size; start += UPLOAD_PIECE) {
      const buffers = [await file.slice(start, start + UPLOAD_PIECE).arrayBuffer()];
      const upload = { name: file.name, size: file.size, start };
      await this.talk.ask("upload", { upload }, { doing: `Opening ${file.name}`, buffers });
      if (this.talk.refusal) return;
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
    if (this.life.aborted) return;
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
    if (changed.has("_choices")) this.onNewResult();
    if (changed.has("_verdict")) this.part(".verdict").innerHTML = get("_verdict");
    if (changed.has("_rows")) this.table.show(get("_rows"));
    if (changed.has("_svg")) this.showGraph();
    if (changed.has("_svg") || changed.has("_paint")) this.graph.paint(get("_paint").fills);
    if (changed.has("_svg") || changed.has("_rows")) this.showMatches();
    if (changed.has("_paint")) this.part(".legend").innerHTML = get("_paint").legend;
    if (changed.has("_detail")) this.part(".detail").innerHTML = get("_detail").html;
    if (reselected || changed.has("_rows")) this.showSelection();
    this.talk.heard();
    this.showProgress();
  }

  onNewResult() {
    // Unless it was asked for here, it was set from Python, and has taken the place of what was refused.
    if (!this.talk.current) this.talk.refusal = "";
    const { model, sha256 } = this.model.get("_choices");
    if (this.shownModel === model + sha256) return;
    this.shownModel = model + sha256;
    this.steady = false;
    this.controls.search.value = "";
    this.table.search("");
  }

  get selectedRow() {
    return this.table.all.find(({ index }) => index === this.selected);
  }

  // The selected operator's own box, or else that of its collapsed region.
  get selectedBox() {
    const own = `op-${this.selected}`;
    return this.model.get("_svg").includes(`id="${own}"`) ? own : this.selectedRow?.place.replace(" ", "-");
  }

  showGraph() {
    const { selectedBox } = this;
    this.graph.show(this.model.get("_svg"), this.anchor ?? selectedBox, this.steady);
    this.steady = true;
    this.anchor = null;
    this.graph.mark("selected", (box) => box === selectedBox);
    this.controls.regions.textContent = this.anyCollapsed() ? "Open regions" : "Collapse regions";
  }

  showSelection() {
    const { selectedRow: row, selectedBox } = this;
    this.table.select(this.selected);
    this.graph.mark("selected", (box) => box === selectedBox);
    this.graph.bringIntoView(`op-${this.selected}`);
    const title = row ? [`${row.index} ${row.op} `, make("span", { className: "muted" }, row.short)] : [];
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
    // A button that is really disabled loses the keyboard's focus.
    this.controls.pin.ariaDisabled = String(Boolean(doing));
    this.showRefusal();
    if (!pending.length) this.showChoices();
  }

  showRefusal() {
    const { model, target } = this.model.get("_choices");
    const { refusal } = this.talk;
    const text = refusal && `⚠ ${refusal} The result below is still that of ${model} on ${target}.`;
    const alert = this.part(".message span");
    // Screen readers repeat an alert whenever it is written.
    if (alert.textContent !== text) alert.textContent = text;
    this.part(".message").hidden = !refusal;
  }

  // Once all is answered the controls describe what is shown, so a refused choice springs back.
  // A number that is being typed is left alone.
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
    const several = [["all", `all ${total} ${choices.noun}s`], ["sample", `one ${choices.noun}`]];
    const given = choices.samples > 1 ? several : [["all", choices.samples ? "as given" : "generated"]];
    const kind = choices.seed !== null ? "seed" : choices.sample !== null && choices.samples > 1 ? "sample" : "all";
    offer(inputs, [...given, ["seed", "random, seed"]], kind);
    number.hidden = kind === "all";
    number.max = kind === "sample" ? choices.samples - 1 : "";
    const which = String(choices.seed ?? choices.sample ?? 0);
    if (!this.typing && number.value !== which) number.value = which;
    regions.hidden = !choices.regions;
    const pinned = choices.host.includes(this.selected);
    pin.hidden = !pinned && !this.selectedRow?.place.startsWith("region");
    pin.textContent = pinned ? "Unpin" : "Pin to host";
    unpin.hidden = !choices.host.length;
    unpin.textContent = `Unpin all (${choices.host.length})`;
  }
}

const TRAITS = ["_choices", "_verdict", "_rows", "_svg", "_paint", "_detail", "_message", "_answered"];

export default defineWidget("explorer", (model, root, life) => {
  const view = new ExplorerView(model, root, life);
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
});
