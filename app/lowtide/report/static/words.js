// Sizes and names as the rest of the page writes them, and the tip that follows the pointer.

const UNITS = [
  ["TiB", 2 ** 40],
  ["GiB", 2 ** 30],
  ["MiB", 2 ** 20],
  ["KiB", 2 ** 10],
];
const MOST_NAME_CHARACTERS = 200;

const byId = (id) => document.getElementById(id);
const grouped = (number) => number.toLocaleString("en-US");
const clamp = (number, least, most) => Math.min(Math.max(number, least), most);

function formatBytes(size) {
  const [unit, bytes] = UNITS.find(([, each]) => size >= each) ?? [];
  if (!unit) return `${size} B`;
  const scaled = size / bytes;
  return `${scaled.toFixed(scaled >= 100 ? 0 : scaled >= 10 ? 1 : 2)} ${unit}`;
}

/** A name can't reorder, hide or swamp the text around it. */
function printable(name) {
  const half = MOST_NAME_CHARACTERS / 2;
  const short = name.length > 2 * half ? `${name.slice(0, half)}…${name.slice(-half)}` : name;
  const spelt = (character) => `\\u${character.codePointAt(0).toString(16).padStart(4, "0")}`;
  return short.replace(/[\p{C}\p{Zl}\p{Zp}]/gu, spelt);
}

function showTip(lines, { clientX, clientY }) {
  const tip = byId("tip");
  const line = (text) =>
    Object.assign(document.createElement("div"), { textContent: printable(text) });
  tip.replaceChildren(...lines.filter(Boolean).map(line));
  tip.hidden = false;
  const room = document.documentElement.clientWidth - tip.offsetWidth - 8;
  const fitsBelow = clientY + 16 + tip.offsetHeight < innerHeight;
  tip.style.left = `${clamp(clientX + 14, 0, room)}px`;
  tip.style.top = `${fitsBelow ? clientY + 16 : clientY - 10 - tip.offsetHeight}px`;
}

function hideTip() {
  byId("tip").hidden = true;
}
