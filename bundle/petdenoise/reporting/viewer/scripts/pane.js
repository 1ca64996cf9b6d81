// One view on the screen, and what the mouse does in it.

const RING_MM = 11;
/** A ring shows in the slices this near to its centre. */
const RING_DEPTH_MM = 7;
/** The cross leaves the focus under it free. */
const CROSS_GAP_PIXELS = 16;
const OVERLAY_COLOUR = "#1a9cd8";
/** A wheel's notch moves further than this at once. A touchpad moves a slice for each such distance. */
const WHEEL_PIXELS = 24;
/** The wheel goes on moving the page if that was moving just now. */
const PAGE_SCROLL_MS = 300;
const DRAG_PIXELS = 4;
/** Room for the letters above and below the patient. */
const LABEL_PIXELS = 18;

class Pane {
  /** @type {View | null} */
  view = null;
  /** The view's point in the middle of the canvas. */
  centre = [0, 0];

  /**
   * @param {HTMLElement} element
   * @param {Viewer} viewer
   */
  constructor(element, viewer) {
    this.element = element;
    this.viewer = viewer;
    this.canvas = part(element, "canvas", HTMLCanvasElement);
    this.slider = part(element, "slider", HTMLInputElement);
    this.slider.addEventListener("input", () => this.step(this.slider.valueAsNumber - (this.view?.index ?? 0)));
    part(element, "enlarge", HTMLButtonElement).addEventListener("click", () => viewer.enlarge(this));
    new ResizeObserver(() => viewer.redraw()).observe(this.canvas);
    this.followPointer();
    this.followWheel();
  }

  /** @param {number} count Slices, or steps of the projection's angle. */
  step(count) {
    if (!this.view) return;
    this.view.index += count;
    this.viewer.redraw();
  }

  /** @param {View} view */
  scaleOf(view) {
    const [one, other] = view.body;
    const fits = [this.canvas.clientWidth, this.canvas.clientHeight - 2 * LABEL_PIXELS].map(
      (room, at) => room / Math.abs(one[at] - other[at]),
    );
    return Math.max(Math.min(...fits), 0.01) * view.display.zoom;
  }

  /**
   * The view's point under the pointer.
   * @param {View} view
   * @param {MouseEvent} event
   */
  pointAt(view, event) {
    const box = this.canvas.getBoundingClientRect();
    const offsets = [event.clientX - box.x - box.width / 2, event.clientY - box.y - box.height / 2];
    return offsets.map((pixels, at) => this.centre[at] + pixels / this.scaleOf(view));
  }

  centreOnCursor() {
    if (this.view) this.centre = this.view.pointOf(this.view.display.cursor);
  }

  followPointer() {
    const { canvas, viewer } = this;
    /** @type {{x: number, y: number, moved: boolean, pans: boolean} | null} */
    let drag = null;
    canvas.addEventListener("contextmenu", (event) => event.preventDefault());
    canvas.addEventListener("pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      drag = { x: event.clientX, y: event.clientY, moved: false, pans: event.button === 1 || event.shiftKey };
      viewer.active = this;
      if (event.button === 1) event.preventDefault();
    });
    canvas.addEventListener("pointermove", (event) => {
      const { view } = this;
      if (!view) return;
      viewer.active = this;
      viewer.point(this, event);
      if (!drag) return;
      const [right, down] = [event.clientX - drag.x, event.clientY - drag.y];
      if (!drag.moved && Math.hypot(right, down) < DRAG_PIXELS) return;
      Object.assign(drag, { x: event.clientX, y: event.clientY, moved: true });
      if (drag.pans) this.centre = [right, down].map((pixels, at) => this.centre[at] - pixels / this.scaleOf(view));
      else if (event.buttons & 2) viewer.setWindow(view.display.top * Math.exp((right + down) / 200));
      else viewer.moveTo(view.voxelAt(this.pointAt(view, event)), this);
      viewer.redraw();
    });
    canvas.addEventListener("pointerup", (event) => {
      const { view } = this;
      if (view && drag && !drag.pans && event.button === 0)
        viewer.moveTo(view.voxelAt(this.pointAt(view, event)), this);
    });
    canvas.addEventListener("lostpointercapture", () => {
      drag = null;
    });
    canvas.addEventListener("pointerleave", () => viewer.point(this, null));
    canvas.addEventListener("dblclick", () => viewer.onDoubleClick());
  }

  followWheel() {
    let [travelled, pageMoved] = [0, -Infinity];
    addEventListener("scroll", (event) => {
      pageMoved = event.timeStamp;
    });
    /** @param {WheelEvent} event */
    const turn = (event) => {
      if (!this.view || event.timeStamp - pageMoved < PAGE_SCROLL_MS) return;
      event.preventDefault();
      travelled += (event.deltaY || event.deltaX) * (event.deltaMode ? WHEEL_PIXELS : 1);
      if (Math.abs(travelled) < WHEEL_PIXELS) return;
      const up = -Math.sign(travelled);
      travelled = 0;
      if (event.ctrlKey) this.viewer.zoomBy(up);
      else this.step(event.shiftKey ? 5 * up : up);
    };
    this.canvas.addEventListener("wheel", turn, { passive: false });
  }

  /** @param {boolean} findCursor Whether to bring the cross into the pane, if it is outside. */
  draw(findCursor) {
    const { canvas, view } = this;
    const room = [canvas.clientWidth, canvas.clientHeight];
    const [width, height] = room.map((pixels) => Math.round(pixels * devicePixelRatio));
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    const context = contextOf(canvas);
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    context.fillStyle = view?.background ?? "#ffffff";
    context.fillRect(0, 0, room[0], room[1]);
    if (!view || !width || !height) return;

    const scale = this.scaleOf(view);
    const halves = room.map((pixels) => pixels / 2 / scale);
    const cursor = view.pointOf(view.display.cursor);
    if (findCursor && cursor.some((mm, at) => Math.abs(mm - this.centre[at]) > halves[at])) this.centre = cursor;
    // The patient stays in the middle where there is room for all, and otherwise fills the pane.
    this.centre = this.centre.map((mm, at) => {
      const [one, other] = view.body.map((corner) => corner[at]);
      const play = Math.max(0, Math.abs(one - other) / 2 - halves[at]);
      return clamp(mm, (one + other) / 2 - play, (one + other) / 2 + play);
    });
    /** @type {(point: number[]) => number[]} */
    const onCanvas = (point) => point.map((mm, at) => room[at] / 2 + (mm - this.centre[at]) * scale);

    const [left, top] = onCanvas([0, 0]);
    for (const picture of view.pictures()) {
      context.globalAlpha = picture.opacity;
      context.drawImage(picture.canvas, left, top, view.size[0] * scale, view.size[1] * scale);
    }
    context.globalAlpha = 1;
    if (view.display.overlays) {
      drawCross(context, onCanvas(cursor), room);
      for (const ring of view.display.rings) {
        const voxel = view.display.images.voxelOf(ring.position);
        if (view.distanceOf(voxel) <= RING_DEPTH_MM)
          drawRing(context, onCanvas(view.pointOf(voxel)), RING_MM * scale, ring);
      }
    }
    this.label(view);
  }

  /** @param {View} view */
  label(view) {
    ["left", "right", "top", "bottom"].forEach((side, at) => {
      const letters = view.sides[at];
      part(this.element, side, HTMLElement).textContent = letters + (view.header.sidesKnown ? "" : "?");
    });
    Object.assign(this.slider, { max: view.count - 1, value: view.index });
  }
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {number[]} point
 * @param {number[]} room
 */
function drawCross(context, [x, y], [width, height]) {
  context.fillStyle = `${OVERLAY_COLOUR}90`;
  context.fillRect(0, y - 0.5, Math.max(0, x - CROSS_GAP_PIXELS), 1);
  context.fillRect(x + CROSS_GAP_PIXELS, y - 0.5, width, 1);
  context.fillRect(x - 0.5, 0, 1, Math.max(0, y - CROSS_GAP_PIXELS));
  context.fillRect(x - 0.5, y + CROSS_GAP_PIXELS, 1, height);
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {number[]} point
 * @param {number} pixels
 * @param {Ring} ring
 */
function drawRing(context, [x, y], pixels, { label, colour = OVERLAY_COLOUR }) {
  const radius = Math.max(pixels, 8);
  Object.assign(context, { strokeStyle: colour, fillStyle: colour, lineWidth: 1.5, font: "bold 13px sans-serif" });
  context.beginPath();
  context.arc(x, y, radius, 0, 2 * Math.PI);
  context.stroke();
  const [right, up] = [x + 0.8 * radius + 2, y - 0.8 * radius];
  Object.assign(context, { strokeStyle: "#ffffff", lineWidth: 3, lineJoin: "round" });
  context.strokeText(label, right, up);
  context.fillText(label, right, up);
}
