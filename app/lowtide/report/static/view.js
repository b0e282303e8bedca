// The part of an axis that is in view: moments across, or bytes up.

class Span {
  constructor(total) {
    this.total = Math.max(total, 1);
    // Below a 2^-40th of the axis, doubles can no longer place a pixel.
    this.least = Math.min(Math.max(4, this.total / 2 ** 40), this.total);
    this.show(0, this.total);
  }

  get end() {
    return this.start + this.length;
  }

  get isWhole() {
    return this.length === this.total;
  }

  show(start, length) {
    this.length = clamp(length, this.least, this.total);
    this.start = clamp(start, 0, this.total - this.length);
  }

  /** What lies at `share` of the view stays there. */
  zoom(factor, share = 0.5) {
    const length = clamp(this.length / factor, this.least, this.total);
    this.show(this.start + share * (this.length - length), length);
  }

  pan(share) {
    this.show(this.start + share * this.length, this.length);
  }

  /** With some of its surroundings. */
  frame(start, length) {
    const shown = Math.max(5 * length, this.least);
    this.show(start + (length - shown) / 2, shown);
  }

  shareAt(position) {
    return (position - this.start) / this.length;
  }

  /** Multiples of the first power of `base`, times one of `factors`, that gives few enough. */
  ticks(most, base, factors) {
    const least = Math.max(this.length / most, 1);
    const power = base ** Math.floor(Math.log(least) / Math.log(base));
    const spacing = power * (factors.find((factor) => factor * power >= least) ?? base);
    const first = Math.ceil(this.start / spacing);
    const count = Math.floor(this.end / spacing) - first + 1;
    return Array.from({ length: count }, (_, n) => (first + n) * spacing);
  }
}
