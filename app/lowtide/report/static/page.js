// Brings the page to life. All but the map can be read without it.

const REACH_PIXELS = 28;

/** In a frame, `#section` may resolve against the address of the page around it. */
function followLinks() {
  for (const link of document.querySelectorAll("a[href^='#']")) {
    link.addEventListener("click", (event) => {
      event.preventDefault();
      const section = byId(link.getAttribute("href").slice(1));
      section.tabIndex = -1;
      section.scrollIntoView();
      section.focus({ preventScroll: true });
    });
  }
}

function followCharts() {
  for (const chart of document.querySelectorAll("[data-readings]")) {
    const readings = JSON.parse(chart.dataset.readings);
    tellOver(chart, ({ clientX }) => {
      const { left, width } = chart.getBoundingClientRect();
      const span = Math.floor(((clientX - left) / width) * readings.length);
      return readings[clamp(span, 0, readings.length - 1)];
    });
  }
  for (const chart of document.querySelectorAll("[data-dots]")) {
    const dots = [...chart.querySelectorAll("[data-tip]")];
    tellOver(chart, (pointer) => {
      const nearest = nearestTo(pointer, dots);
      for (const dot of dots) dot.classList.toggle("told", dot === nearest);
      return nearest && [nearest.dataset.tip];
    });
  }
  addEventListener("scroll", hideTip);
  addEventListener("pointerdown", hideTip, { capture: true });
}

/** A finger leaves as soon as it is lifted, so its tip stays until the next touch or scroll. */
function tellOver(chart, linesAt) {
  const tell = (event) => {
    const lines = linesAt(event);
    if (lines) showTip(lines, event);
    else hideTip();
  };
  chart.addEventListener("pointerdown", tell);
  chart.addEventListener("pointermove", tell);
  chart.addEventListener("pointerleave", (event) => event.pointerType === "touch" || hideTip());
}

/** A dot is far smaller than a fingertip. Of those that coincide, the one on top is taken. */
function nearestTo({ clientX, clientY }, dots) {
  const distances = dots.map((dot) => {
    const { x, y, width, height } = dot.getBoundingClientRect();
    return Math.hypot(x + width / 2 - clientX, y + height / 2 - clientY);
  });
  return dots[distances.lastIndexOf(Math.min(...distances, REACH_PIXELS))];
}

async function openMap() {
  const sides = await unpackSides(byId("arena-data").textContent);
  byId("map-missing").hidden = true;
  byId("map").hidden = false;
  const map = new ArenaMap(document.querySelector("canvas"), sides);
  for (const follow of [
    followKeys,
    followPointer,
    followWheel,
    followToolbar,
    followSurroundings,
  ]) {
    follow(map);
  }
}

followLinks();
followCharts();
if (byId("map")) await openMap();
