// Pointer, wheel, keys, buttons and search, each turned into a call on the map.

const KEY_PAN_PIXELS = 80;
const CLICK_SLACK_PIXELS = 4;
const SCROLLING_MILLISECONDS = 400;

const KEYS = {
  "+": (map) => map.zoom(2, 2),
  "=": (map) => map.zoom(2, 2),
  "-": (map) => map.zoom(0.5, 0.5),
  0: (map) => map.reset(),
  escape: (map) => map.reset(),
  n: (map) => map.walk(1),
  p: (map) => map.walk(-1),
  arrowleft: (map) => map.pan(-KEY_PAN_PIXELS, 0),
  arrowright: (map) => map.pan(KEY_PAN_PIXELS, 0),
  arrowup: (map) => map.pan(0, -KEY_PAN_PIXELS),
  arrowdown: (map) => map.pan(0, KEY_PAN_PIXELS),
};

function followKeys(map) {
  map.canvas.addEventListener("keydown", (event) => {
    const action = KEYS[event.key.toLowerCase()];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    hideTip();
    action(map);
  });
}

function followPointer(map) {
  const { canvas } = map;
  let drag = null;
  const boxUnder = (event) => map.boxAt(map.pointOf(event));
  const point = (event) => {
    const box = boxUnder(event);
    map.hover(box);
    if (box === NOBODY) hideTip();
    else showTip(map.side.describe(box), event);
  };
  canvas.addEventListener("pointerdown", (event) => {
    drag = { x: event.clientX, y: event.clientY, travelled: 0 };
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    if (!drag) return point(event);
    const [right, down] = [drag.x - event.clientX, drag.y - event.clientY];
    drag = {
      x: event.clientX,
      y: event.clientY,
      travelled: drag.travelled + Math.hypot(right, down),
    };
    hideTip();
    map.pan(right, down);
  });
  canvas.addEventListener("pointerup", (event) => {
    if (drag?.travelled < CLICK_SLACK_PIXELS) map.select(boxUnder(event));
  });
  canvas.addEventListener("lostpointercapture", () => (drag = null));
  canvas.addEventListener("dblclick", (event) => map.reveal(boxUnder(event)));
  canvas.addEventListener("pointerleave", () => {
    map.hover(NOBODY);
    hideTip();
  });
}

/** The wheel still scrolls a page that is passing by, or a map that can't zoom out further. */
function followWheel(map) {
  let scrolledAt = -Infinity;
  addEventListener("wheel", (event) => event.defaultPrevented || (scrolledAt = event.timeStamp));
  const zoom = (event) => {
    const turn = (event.deltaY || (event.shiftKey ? event.deltaX : 0)) * (event.deltaMode ? 32 : 1);
    if (event.timeStamp - scrolledAt < SCROLLING_MILLISECONDS || (turn > 0 && map.isWhole)) return;
    event.preventDefault();
    hideTip();
    const factor = 2 ** clamp(-turn / (event.ctrlKey ? 60 : 240), -1, 1);
    map.zoom(factor, event.shiftKey ? 1 : factor, map.pointOf(event));
  };
  map.canvas.addEventListener("wheel", zoom, { passive: false });
}

function followToolbar(map) {
  const search = byId("search");
  search.addEventListener("input", () => map.search(search.value.trim()));
  search.addEventListener(
    "keydown",
    ({ key, shiftKey }) => key === "Enter" && map.walk(shiftKey ? -1 : 1),
  );
  for (const control of document.querySelectorAll("[data-key], [data-side]")) {
    const { key, side, row } = control.dataset;
    control.addEventListener("click", () => {
      if (key) KEYS[key](map);
      if (side) map.showSide(side);
      if (row) map.reveal(map.side.boxes.row.indexOf(Number(row)));
    });
  }
}

function followSurroundings(map) {
  const repaint = () => {
    map.changed();
    map.draw();
  };
  new ResizeObserver(repaint).observe(map.canvas);
  for (const medium of ["(prefers-color-scheme: dark)", "print"]) {
    matchMedia(medium).addEventListener("change", repaint);
  }
}
