// Requests to the kernel. One is under way at a time, and of those that wait, a later one replaces an
// earlier of its kind.

class Conversation {
  constructor(model, life, onChange) {
    Object.assign(this, { model, life, onChange, waiting: new Map(), current: null, refusal: "" });
    life.addEventListener("abort", () => this.advance());
  }

  get pending() {
    return [this.current, ...this.waiting.values()].filter(Boolean);
  }

  // `doing` describes a request that makes the result on show out of date. A refusal stands until the next
  // such request is made, so one that was already waiting cannot erase it unread.
  ask(kind, content, { doing, buffers } = {}) {
    if (doing) this.refusal = "";
    return new Promise((resolve) => {
      this.waiting.get(kind)?.resolve();
      this.waiting.delete(kind);
      this.waiting.set(kind, { kind, content, doing, buffers, resolve, id: Math.random().toString(36) });
      this.advance();
    });
  }

  heard() {
    if (this.model.get("_answered") !== this.current?.id) return;
    this.refusal = this.model.get("_message") || this.refusal;
    this.current.resolve();
    this.current = null;
    this.advance();
  }

  dismiss() {
    this.refusal = "";
    this.onChange();
  }

  advance() {
    if (this.life.aborted) {
      this.current = null;
      this.waiting.clear();
    } else if (!this.current && this.waiting.size) {
      [this.current] = this.waiting.values();
      this.waiting.delete(this.current.kind);
      this.model.send({ id: this.current.id, ...this.current.content }, undefined, this.current.buffers);
    }
    this.onChange();
  }
}
