// The map of the arena: what is in view, what is picked out, and how that is drawn.

const MARGIN = { left: 64, top: 18, bottom: 22 };
const LABEL_INK = "#0c1417";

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
    const density = Math.min(devicePixelRatio, 2), theme = currentTheme();
    if (this.#isStale) this.#paint(density, theme);
    const pen = this.canvas.getContext("2d");
    pen.reset();
    pen.putImageData(this.#raster.image, MARGIN.left * density, MARGIN.top * density);
    pen.scale(density, density);
    pen.translate(MARGIN.left, MARGIN.top);
    pen.font = `12px ${theme.font}`;
    this.#drawAxes(pen, theme);
    this.#drawMarks(pen, theme);
    this.#drawLabels(pen);
    Object.assign(pen, { strokeStyle: theme.ink, lineWidth: 2 });
    for (const box of [this.#hovered, this.#selected]) {
      if (box !== NOBODY) pen.strokeRect(...this.#rectangleOf(box));
    }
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
    const steps = [side.step(Math.floor(across.start)), side.step(Math.min(Math.ceil(across.end), side.moments)) - 1n];
    const offsets = [up.start, up.end].map((offset) => formatBytes(Math.round(offset)));
    byId("extent").textContent = `Steps ${steps.map(grouped).join(" to ")}, offsets ${offsets.join(" to ")}`;
  }

  #x(moment) {
    return this.width * this.across.shareAt(moment);
  }

  #y(offset) {
    return this.height * (1 - this.up.shareAt(offset));
  }

  /** As much of it as is in view. */
  #rectangleOf(box) {
    const { lower, lifetime, offset, size } = this.side.boxes;
    const [left, right] = [0, lifetime[box]].map((n) => clamp(this.#x(lower[box] + n), 0, this.width));
    const [top, bottom] = [size[box], 0].map((n) => clamp(this.#y(offset[box] + n), 0, this.height));
    return [left, top, right - left, bottom - top];
  }

  #drawAxes(pen, theme) {
    const { across, up, side } = this;
    Object.assign(pen, { fillStyle: theme.faint, textAlign: "right", textBaseline: "middle" });
    const offsets = up.ticks(this.height / 44, 2, [1]);
    // Far from 0, three digits no longer tell neighbouring offsets apart.
    const base = up.start > 4 * up.length ? offsets[0] : 0;
    for (const offset of offsets) {
      pen.fillText(base && offset > base ? `+${formatBytes(offset - base)}` : formatBytes(offset), -6, this.#y(offset), MARGIN.left - 6);
    }
    const widest = pen.measureText(grouped(side.step(side.moments))).width;
    pen.textAlign = "left";
    for (const moment of across.ticks(this.width / (widest + 60), 10, [1, 2, 5])) {
      const x = this.#x(moment);
      if (x + widest + 3 > this.width) continue;
      pen.fillRect(x, this.height, 1, 16);
      pen.fillText(grouped(side.step(moment)), x + 4, this.height + 12);
    }
  }

  #drawMarks(pen, theme) {
    Object.assign(pen, { fillStyle: theme.ink, strokeStyle: theme.faint, textBaseline: "bottom" });
    pen.setLineDash([4, 3]);
    const x = this.#x(this.side.peakMoment + 0.5), y = this.#y(this.sides.after.arenaBytes);
    if (x >= 0 && x <= this.width) {
      pen.textAlign = "center";
      pen.fillText("peak", clamp(x, 16, this.width - 16), -3);
      pen.moveTo(x, 0);
      pen.lineTo(x, this.height);
    }
    if (this.side === this.sides.before && y > 16 && y < this.height) {
      pen.textAlign = "right";
      pen.fillText("arena after", this.width - 6, y - 3);
      pen.moveTo(0, y);
      pen.lineTo(this.width, y);
    }
    pen.stroke();
    pen.setLineDash([]);
  }

  #drawLabels(pen) {
    Object.assign(pen, { fillStyle: LABEL_INK, textAlign: "left", textBaseline: "top" });
    for (const box of this.#roomy) {
      if (this.#matches && !this.#matches[box]) continue;
      const [left, top, width, height] = this.#rectangleOf(box);
      const name = printable(this.side.name(box)), fitting = Math.floor((width - 10) / 6.4);
      pen.fillText(name.length > fitting ? `…${name.slice(1 - fitting)}` : name, left + 4, top + 4, width - 8);
      if (height > 34) pen.fillText(formatBytes(this.side.boxes.size[box]), left + 4, top + 19, width - 8);
    }
  }
}

function currentTheme() {
  const style = getComputedStyle(document.body);
  const read = (name) => style.getPropertyValue(`--${name}`).trim();
  return {
    ...Object.fromEntries(["page", "card", "ink", "faint"].map((name) => [name, read(name)])),
    colours: Array.from({ length: 8 }, (_, colour) => read(`c${colour}`)),
    font: style.fontFamily,
  };
}

