// The map of the arena: what is in view, and what is picked out.

const MARGIN = { left: 64, top: 18, bottom: 22 };

class ArenaMap {
  #raster;
  #roomy = [];
  #isStale = true;
  #frame = 0;
  #query = "";
  #matches = null;
  #hovered = NOBODY;
  #selected = NOBODY;

  constructor(canvas, sides) {
    Object.assign(this, { canvas, sides });
    this.showSide("after");
  }

  get width() {
    return this.canvas.clientWidth - MARGIN.left;
  }

  get height() {
    return this.canvas.clientHeight - MARGIN.top - MARGIN.bottom;
  }

  get isWhole() {
    return this.across.isWhole && this.up.isWhole;
  }

  showSide(name) {
    this.side = this.sides[name];
    this.#raster = undefined;
    for (const button of document.querySelectorAll("button[data-side]")) {
      button.setAttribute("aria-pressed", button.dataset.side === name);
    }
    this.reset();
    this.search(this.#query);
  }

  reset() {
    this.across = new Span(this.side.moments);
    this.up = new Span(this.side.arenaBytes);
    this.select(NOBODY);
    this.changed();
  }

  zoom(acrossFactor, upFactor, { x, y } = { x: this.width / 2, y: this.height / 2 }) {
    this.across.zoom(acrossFactor, clamp(x / this.width, 0, 1));
    this.up.zoom(upFactor, clamp(1 - y / this.height, 0, 1));
    this.changed();
  }

  pan(right, down) {
    this.across.pan(right / this.width);
    this.up.pan(-down / this.height);
    this.changed();
  }

  search(query) {
    this.#query = query;
    this.#matches = query ? this.side.matching(query) : null;
    const count = this.#matches?.reduce((sum, each) => sum + each, 0);
    byId("matches").textContent = query ? `${grouped(count)} found` : "";
    this.changed();
  }

  /** To the next smaller buffer, or larger, among those that match. */
  walk(direction) {
    const matches = this.#matches;
    const order = matches ? this.side.bySize.filter((box) => matches[box]) : this.side.bySize;
    if (!order.length) return;
    const at = order.indexOf(this.#selected);
    this.reveal(order.at(at < 0 && direction < 0 ? -1 : (at + direction) % order.length));
  }

  reveal(box) {
    if (box === NOBODY) return;
    const { lower, lifetime, offset, size } = this.side.boxes;
    this.across.frame(lower[box], lifetime[box]);
    this.up.frame(offset[box], size[box]);
    this.select(box);
    this.changed();
  }

  select(box) {
    this.#selected = box;
    const lines = box === NOBODY ? [] : this.side.describe(box);
    byId("selected").textContent = lines.filter(Boolean).map(printable).join(" · ");
    this.#redraw();
  }

  hover(box) {
    if (box !== this.#hovered) this.#redraw();
    this.#hovered = box;
  }

  boxAt({ x, y }) {
    if (this.#isStale) this.draw();
    return this.#raster?.ownerAt(x, y) ?? NOBODY;
  }

  pointOf({ clientX, clientY }) {
    const { left, top } = this.canvas.getBoundingClientRect();
    return { x: clientX - left - MARGIN.left, y: clientY - top - MARGIN.top };
  }

  changed() {
    this.#isStale = true;
    this.#hovered = NOBODY;
    this.#redraw();
  }

  draw() {
    if (this.width < 1 || this.height < 1) return;
    const density = Math.min(devicePixelRatio, 2),
      theme = currentTheme();
    if (this.#isStale) this.#paint(density, theme);
    const pen = this.canvas.getContext("2d");
    pen.resetTransform();
    pen.clearRect(0, 0, this.canvas.width, this.canvas.height);
    pen.putImageData(this.#raster.image, MARGIN.left * density, MARGIN.top * density);
    pen.scale(density, density);
    pen.translate(MARGIN.left, MARGIN.top);
    pen.font = `12px ${theme.font}`;
    const overlay = new Overlay(pen, theme, this);
    overlay.axes();
    overlay.marks();
    overlay.labels(this.#roomy.filter((box) => this.#matches?.[box] ?? true));
    overlay.outline([this.#hovered, this.#selected].filter((box) => box !== NOBODY));
  }

  #redraw() {
    cancelAnimationFrame(this.#frame);
    this.#frame = requestAnimationFrame(() => this.draw());
  }

  #paint(density, theme) {
    const { canvas, side, across, up } = this;
    const [width, height] = [this.width, this.height].map((length) => Math.ceil(length * density));
    if (this.#raster?.width !== width || this.#raster.height !== height) {
      this.#raster = new Raster(width, height, density);
      [canvas.width, canvas.height] = [canvas.clientWidth * density, canvas.clientHeight * density];
    }
    this.#roomy = this.#raster.paint(side, across, up, this.#matches, theme);
    this.#isStale = false;
    canvas.classList.toggle("zoomed", !this.isWhole);
    const steps = [
      side.step(Math.floor(across.start)),
      side.step(Math.min(Math.ceil(across.end), side.moments)) - 1n,
    ];
    const offsets = [up.start, up.end].map((offset) => formatBytes(Math.round(offset)));
    byId("extent").textContent =
      `Steps ${steps.map(grouped).join(" to ")}, offsets ${offsets.join(" to ")}`;
  }
}
