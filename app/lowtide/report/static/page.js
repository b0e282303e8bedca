// Brings the page to life. All but the map can be read without it.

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
  const tell = (element, linesAt) => {
    element.addEventListener("pointermove", (event) => showTip(linesAt(event), event));
    element.addEventListener("pointerleave", hideTip);
  };
  for (const chart of document.querySelectorAll("[data-readings]")) {
    const readings = JSON.parse(chart.dataset.readings);
    tell(chart, ({ clientX }) => {
      const { left, width } = chart.getBoundingClientRect();
      const span = Math.floor(((clientX - left) / width) * readings.length);
      return readings[clamp(span, 0, readings.length - 1)];
    });
  }
  for (const dot of document.querySelectorAll("[data-tip]")) tell(dot, () => [dot.dataset.tip]);
  addEventListener("scroll", hideTip);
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
