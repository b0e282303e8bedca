// Numbers and times in words. Sizes read as they do in the report and the terminal.

const BYTE_UNITS = [
  ["TiB", 2 ** 40],
  ["GiB", 2 ** 30],
  ["MiB", 2 ** 20],
  ["KiB", 2 ** 10],
];
const SAME_WITHIN = 0.005;

export function bytes(size) {
  const [unit, scale] = BYTE_UNITS.find(([, scale]) => size >= scale) ?? [];
  if (!unit) return `${size} B`;
  const scaled = size / scale;
  return `${scaled.toFixed(scaled >= 100 ? 0 : scaled >= 10 ? 1 : 2)} ${unit}`;
}

export function change(beforeBytes, afterBytes) {
  const [smaller, larger] = [Math.min(beforeBytes, afterBytes), Math.max(beforeBytes, afterBytes)];
  if (smaller === larger) return "the same";
  if (larger - smaller <= SAME_WITHIN * larger) return "about the same";
  const direction = afterBytes < beforeBytes ? "less" : "more";
  if (!smaller) return `${bytes(larger)} ${direction}`;
  if (larger >= 2 * smaller) return `${(larger / smaller).toFixed(1)}x ${direction}`;
  return `${Math.round((100 * (larger - smaller)) / beforeBytes)}% ${direction}`;
}

export function duration(seconds) {
  if (seconds < 0.9995) return `${Number((seconds * 1000).toPrecision(3))} ms`;
  if (seconds < 60) return `${Number(seconds.toPrecision(3))} s`;
  return `${Math.floor(seconds / 60)} min ${Math.floor(seconds % 60)} s`;
}

export function moment(time) {
  return new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
}

export function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

export function capitalized(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}
