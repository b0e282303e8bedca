// What is drawn around and over the boxes: axes, marks, labels and outlines.

const LABEL_INK = "#0c1417";

class Overlay {
  constructor(pen, theme, { sides, side, across, up, width, height }) {
    Object.assign(this, { pen, theme, sides, side, across, up, width, height });
  }

  axes() {
    const { pen, theme, across, up, side } = this;
    Object.assign(pen, { fillStyle: theme.faint, textAlign: "right", textBaseline: "middle" });
    const offsets = up.ticks(this.height / 44, 2, [1]);
    // Far from 0, three digits no longer tell neighbouring offsets apart.
    const base = up.start > 4 * up.length ? offsets[0] : 0;
    for (const offset of offsets) {
      pen.fillText(
        base && offset > base ? `+${formatBytes(offset - base)}` : formatBytes(offset),
        -6,
        this.#y(offset),
        MARGIN.left - 6,
      );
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

  marks() {
    const { pen, theme } = this;
    Object.assign(pen, { fillStyle: theme.ink, strokeStyle: theme.faint, textBaseline: "bottom" });
    pen.beginPath();
    pen.lineWidth = 1;
    pen.setLineDash([4, 3]);
    const x = this.#x(this.side.peakMoment + 0.5),
      y = this.#y(this.sides.after.arenaBytes);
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

  labels(boxes) {
    const { pen } = this;
    Object.assign(pen, { fillStyle: LABEL_INK, textAlign: "left", textBaseline: "top" });
    for (const box of boxes) {
      const [left, top, width, height] = this.#rectangleOf(box);
      const name = printable(this.side.name(box)),
        fitting = Math.floor((width - 10) / 6.4);
      pen.fillText(
        name.length > fitting ? `…${name.slice(1 - fitting)}` : name,
        left + 4,
        top + 4,
        width - 8,
      );
      if (height > 34)
        pen.fillText(formatBytes(this.side.boxes.size[box]), left + 4, top + 19, width - 8);
    }
  }

  outline(boxes) {
    Object.assign(this.pen, { strokeStyle: this.theme.ink, lineWidth: 2 });
    for (const box of boxes) this.pen.strokeRect(...this.#rectangleOf(box));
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
    const [left, right] = [0, lifetime[box]].map((n) =>
      clamp(this.#x(lower[box] + n), 0, this.width),
    );
    const [top, bottom] = [size[box], 0].map((n) =>
      clamp(this.#y(offset[box] + n), 0, this.height),
    );
    return [left, top, right - left, bottom - top];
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
