// Unpacks what arena.py packed. A box is a buffer, or one part of a buffer that has gaps.

async function unpackSides(base64) {
  const text = atob(base64);
  const deflated = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) deflated[at] = text.charCodeAt(at);
  const stream = new Blob([deflated]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const lineEnd = bytes.indexOf(10);
  const header = JSON.parse(new TextDecoder().decode(bytes.subarray(0, lineEnd)));
  const side = ([name, fields]) => [
    name,
    new Side(fields, header.names, bytes.subarray(lineEnd + 1)),
  ];
  return Object.fromEntries(Object.entries(header.sides).map(side));
}

/** One arena. Doubles are for drawing; what is written out is exact. */
class Side {
  #planes;
  #boxes;
  #bySize;

  constructor({ arenaBytes, peakMoment, origins, columns, names }, nameLists, planes) {
    Object.assign(this, { arenaBytes, peakMoment, origins, columns, names: nameLists[names] });
    this.count = columns.row.length;
    this.moments = columns.steps.length - 1;
    this.#planes = planes;
  }

  get boxes() {
    const names = ["row", "lower", "lifetime", "offset", "size", "origin"];
    return (this.#boxes ??= Object.fromEntries(names.map((name) => [name, this.#doubles(name)])));
  }

  get bySize() {
    const { size } = this.boxes;
    return (this.#bySize ??= Uint32Array.from(size.keys()).sort(
      (a, b) => size[b] - size[a] || a - b,
    ));
  }

  name(box) {
    return this.names[this.boxes.row[box]];
  }

  step(moment) {
    return this.#exact("steps", moment);
  }

  describe(box) {
    const { lower, lifetime, size, origin } = this.boxes;
    const [layer, note] = this.origins[origin[box]];
    const [first, end] = [this.step(lower[box]), this.step(lower[box] + lifetime[box])];
    return [
      this.name(box),
      `${formatBytes(size[box])} (${grouped(this.#exact("size", box))} bytes)`,
      end - first === 1n
        ? `step ${grouped(first)}`
        : `steps ${grouped(first)} to ${grouped(end - 1n)}`,
      `offset ${grouped(this.#exact("offset", box))}`,
      layer,
      note,
    ];
  }

  /** For each box, 1 if its name or its layer has the text. */
  matching(text) {
    const has = (name) => name.toLowerCase().includes(text.toLowerCase());
    const layers = this.origins.map(([layer]) => has(layer));
    const { origin } = this.boxes;
    return new Uint8Array(this.count).map((_, box) => layers[origin[box]] || has(this.name(box)));
  }

  #doubles(name) {
    const { start, width, length } = this.columns[name];
    const numbers = new Float64Array(length);
    for (let plane = width - 1; plane >= 0; plane--) {
      const bytes = this.#planes.subarray(start + plane * length);
      for (let at = 0; at < length; at++) numbers[at] = numbers[at] * 256 + bytes[at];
    }
    return numbers;
  }

  #exact(name, at) {
    const { start, width, length } = this.columns[name];
    let number = 0n;
    for (let plane = width - 1; plane >= 0; plane--) {
      number = (number << 8n) | BigInt(this.#planes[start + plane * length + at]);
    }
    return BigInt.asIntN(64, number);
  }
}
