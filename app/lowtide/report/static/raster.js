// Paints boxes by noting which one owns each pixel. That table is also the index for hovering,
// and a frame costs one pass over the boxes and one over the pixels, however the boxes crowd.

const NOBODY = -1;
const LEAST_OUTLINED_PIXELS = 4;
const LEAST_MATCH_PIXELS = 3;
const MOST_LABELS = 300;

// Neighbours too small for an outline take turns in two shades. A hairline is pale, since it
// covers far less than its pixels.
const [OUTLINED, HAIRLINE] = [2, 3];
const STRENGTHS = [1, 0.8, 1, 0.45];

class Raster {
  constructor(width, height, density) {
    Object.assign(this, { width, height, density });
    this.owners = new Int32Array(width * height);
    this.image = new ImageData(width, height);
  }

  ownerAt(x, y) {
    const [column, row] = [Math.floor(x * this.density), Math.floor(y * this.density)];
    const isInside = column >= 0 && column < this.width && row >= 0 && row < this.height;
    return isInside ? this.owners[row * this.width + column] : NOBODY;
  }

  /** Returns the boxes that have room for a label. */
  paint(side, across, up, matches, theme) {
    if (this.looks?.length !== side.count) this.looks = new Uint8Array(side.count);
    this.owners.fill(NOBODY);
    const roomy = this.#claim(side, across, up, null);
    if (matches) this.#claim(side, across, up, matches);
    this.#colour(side, matches, theme);
    return roomy;
  }

  /** A box thinner than a pixel gets one, unless another has it. A match always shows. */
  #claim(side, across, up, only) {
    const { width, height, density, owners, looks } = this;
    const { lower, lifetime, offset, size } = side.boxes;
    const [xScale, yScale] = [width / across.length, height / up.length];
    const [xOrigin, yOrigin] = [across.start, up.end];
    const least = only ? Math.round(LEAST_MATCH_PIXELS * density) : 1;
    const roomy = [];
    for (let box = 0; box < side.count; box++) {
      if (only && !only[box]) continue;
      const x = (lower[box] - xOrigin) * xScale,
        wide = lifetime[box] * xScale;
      const y = (yOrigin - offset[box] - size[box]) * yScale,
        tall = size[box] * yScale;
      if (x >= width || x + wide <= 0 || y >= height || y + tall <= 0) continue;
      const left = clamp(Math.round(x), 0, width - least);
      const top = clamp(Math.round(y), 0, height - least);
      const right = clamp(Math.round(x + wide), left + least, width);
      const bottom = clamp(Math.round(y + tall), top + least, height);
      const yields = !only && (wide < 1 || tall < 1);
      for (let row = top * width; row < bottom * width; row += width) {
        if (!yields) owners.fill(box, row + left, row + right);
        else
          for (let at = row + left; at < row + right; at++)
            if (owners[at] === NOBODY) owners[at] = box;
      }
      const thickness = Math.min(wide, tall);
      looks[box] =
        thickness >= LEAST_OUTLINED_PIXELS * density
          ? OUTLINED
          : thickness < 0.3
            ? HAIRLINE
            : box & 1;
      if (
        right - left > 56 * density &&
        bottom - top > 17 * density &&
        roomy.length < MOST_LABELS
      ) {
        roomy.push(box);
      }
    }
    return roomy;
  }

  #colour(side, matches, theme) {
    const { width, owners, looks } = this;
    const pixels = new Uint32Array(this.image.data.buffer);
    const { origin } = side.boxes;
    const paper = pixelOf(theme.page),
      empty = pixelOf(theme.card);
    const inks = (strength) => theme.colours.map((colour) => pixelOf(colour, theme.card, strength));
    const byLook = STRENGTHS.map(inks),
      faded = inks(0.15),
      full = inks(1);
    let previous = NOBODY,
      ink = empty,
      hasOutline = false;
    for (let at = 0; at < pixels.length; at++) {
      const box = owners[at];
      if (box !== previous) {
        previous = box;
        hasOutline = box !== NOBODY && looks[box] === OUTLINED;
        const shades = matches ? (matches[box] ? full : faded) : byLook[looks[box]];
        ink = box === NOBODY ? empty : shades[side.origins[origin[box]][2]];
      }
      const isEdge =
        hasOutline && (owners[at + 1] !== box || (at >= width && owners[at - width] !== box));
      pixels[at] = isEdge ? paper : ink;
    }
  }
}

/** `#rrggbb`, thinned with another such colour, as an opaque pixel. */
function pixelOf(colour, thinner = colour, strength = 1) {
  const channel = (hex, at) => parseInt(hex.padEnd(7, "f").slice(at, at + 2), 16);
  const mixed = [1, 3, 5].map(
    (at) => strength * channel(colour, at) + (1 - strength) * channel(thinner, at),
  );
  return new Uint32Array(Uint8ClampedArray.of(...mixed, 255).buffer)[0];
}
