// The viewer: its panes, its controls and its keys. templates/viewer.html holds its elements.

const ZOOM_STEP = 1.25;
const MOST_ZOOM = 12;
const WINDOW_STEP = 1.15;
const TURN_MS = 120;
/** A patient who is this much taller than wide gets tall panes. */
const TALL = 1.25;

class Viewer {
  /** @type {Display | null} */
  display = null;
  /** Called once the cross is at the place of a double click. */
  onDoubleClick = () => {};
  /** @type {{pane: Pane, event: PointerEvent} | null} */
  #pointer = null;
  /** The image to flip back to. */
  #before = 0;
  /** @type {Display | null} The last one that was closed. */
  #earlier = null;
  #turning = 0;
  #frame = 0;
  /** @type {Set<Pane>} Those that the cross may have left. */
  #stale = new Set();

  /** @param {HTMLElement} root */
  constructor(root) {
    this.root = root;
    this.panes = ["projection", "axial", "coronal", "sagittal"].map(
      (name) => new Pane(part(root, name, HTMLElement), this),
    );
    this.active = this.panes[1];
    this.choices = /** @type {const} */ (["colours", "blend", "ctWindow"]).map((name) => {
      const select = part(root, name, HTMLSelectElement);
      select.addEventListener("change", () => {
        this.#change((display) => Object.assign(display, { [name]: select.value }));
        this.focus();
      });
      return { name, select };
    });
    this.topField = part(root, "topField", HTMLInputElement);
    this.topField.addEventListener("change", () => {
      this.setWindow(this.topField.valueAsNumber);
      this.focus();
    });
    this.topSlider = part(root, "topSlider", HTMLInputElement);
    this.topSlider.addEventListener("input", () => this.setWindow(this.#firstTop * 2 ** this.topSlider.valueAsNumber));
    for (const element of root.querySelectorAll("button[data-key]")) {
      element.addEventListener("click", () => this.#press(element.getAttribute("data-key") ?? ""));
    }
    // After the mouse has used a control, the keys are the images' again.
    root.addEventListener("click", (event) => {
      if (event.detail && event.target instanceof Element && event.target.matches("button, [type=range]")) this.focus();
    });
    document.addEventListener("keydown", (event) => {
      if (this.takesKey(event) && this.#press(event.key)) event.preventDefault();
    });
  }

  /**
   * Show other images. The reader's colours stay, and so does a window in SUV if both start with the same.
   * @param {Images} images
   */
  open(images) {
    const [earlier, display, { header }] = [this.#earlier, new Display(images), images];
    if (earlier) {
      Object.assign(display, { colours: earlier.colours, ctWindow: earlier.ctWindow });
      if (images.ct && earlier.images.ct) display.blend = earlier.blend;
      if (header.units === "SUV" && header.top === earlier.images.header.top) display.top = earlier.top;
    }
    [this.display, this.#earlier, this.#before] = [display, null, 0];
    this.panes.forEach((pane, at) => {
      pane.view = at ? new Slice(display, at - 1) : new Projection(display);
      pane.centreOnCursor();
    });
    const names = header.names.length > 1 ? [...header.names, "Difference"] : [];
    const buttons = names.map((name, at) => button(name, () => this.#press(`${at + 1}`)));
    part(this.root, "images", HTMLElement).replaceChildren(...buttons);
    const [height, , width] = header.body.map(([first, end], axis) => (end - first) * header.spacing[axis]);
    this.root.classList.toggle("tall", height > TALL * width);
    this.root.classList.toggle("with-ct", Boolean(images.ct));
    this.root.classList.toggle("several", names.length > 0);
    this.root.classList.add("open");
    this.say(notesOn(header));
    this.redraw();
  }

  /** @param {string} why */
  close(why) {
    this.#earlier = this.display ?? this.#earlier;
    this.display = null;
    for (const pane of this.panes) pane.view = null;
    this.root.classList.remove("open");
    this.say(why);
    this.redraw();
  }

  /** @param {string} text */
  say(text) {
    part(this.root, "note", HTMLElement).textContent = text;
  }

  focus() {
    this.root.focus({ preventScroll: true });
  }

  /** @param {Position} position */
  goTo(position) {
    this.#change((display) => {
      display.cursor = display.images.nearest(display.images.voxelOf(position));
      display.overlays = true;
      for (const pane of this.panes) pane.centreOnCursor();
    });
  }

  /**
   * @param {Voxel} voxel
   * @param {Pane} source The pane that was clicked, which stays as it is.
   */
  moveTo(voxel, source) {
    this.#change((display) => Object.assign(display, { cursor: voxel }));
    for (const pane of this.panes) if (pane !== source) this.#stale.add(pane);
  }

  /** @param {number} index Of a PET image, or `DIFFERENCE`. */
  show(index) {
    this.#change((display) => {
      if (index !== display.shown) [this.#before, display.shown] = [display.shown, index];
      if (index > 0) display.compared = index;
      if (display.blend === "ct") display.blend = "fused";
    });
  }

  /**
   * Show an image, ready to flip to the first.
   * @param {string} name
   */
  compare(name) {
    this.show(0);
    this.show(this.display?.images.header.names.indexOf(name) ?? 0);
  }

  /** @param {Ring[]} rings */
  setRings(rings) {
    this.#change((display) => Object.assign(display, { rings }));
  }

  /** @param {number} top */
  setWindow(top) {
    const within = clamp(top, this.#firstTop / 1e3, this.#firstTop * 1e4);
    this.#change((display) => Object.assign(display, { top: top > 0 ? within : display.top }));
  }

  /** @param {number} steps */
  zoomBy(steps) {
    this.#change((display) => Object.assign(display, { zoom: clamp(display.zoom * ZOOM_STEP ** steps, 1, MOST_ZOOM) }));
    for (const pane of this.panes) pane.centreOnCursor();
  }

  /** @param {Pane} pane */
  enlarge(pane) {
    const alone = this.root.classList.toggle("enlarged");
    for (const each of this.panes) each.element.classList.toggle("alone", alone && each === pane);
    this.active = pane;
  }

  /**
   * @param {Pane} pane
   * @param {PointerEvent | null} event Null once the pointer has left.
   */
  point(pane, event) {
    this.#pointer = event && { pane, event };
    if (this.display) this.#showValues(this.display);
  }

  /**
   * Keys are for the viewer that has the focus or the pointer, unless a control needs them.
   * @param {KeyboardEvent} event
   */
  takesKey({ target, key, ctrlKey, metaKey, altKey }) {
    if (!this.display || ctrlKey || metaKey || altKey || !(target instanceof Element)) return false;
    if (target.matches("input, select, textarea") || (key === " " && target.matches("button, summary"))) return false;
    const dialog = document.querySelector("dialog[open]");
    return dialog ? dialog.contains(this.root) : this.root.matches(":hover, :focus-within, .fills-page *");
  }

  redraw() {
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      for (const pane of this.panes) pane.draw(this.#stale.delete(pane));
      if (!this.display) return;
      this.#showControls(this.display);
      this.#showValues(this.display);
    });
  }

  get #firstTop() {
    return this.display?.images.header.top ?? 1;
  }

  /** @param {(display: Display) => unknown} change */
  #change(change) {
    if (this.display) change(this.display);
    this.redraw();
  }

  /**
   * @param {string} key
   * @returns {boolean} Whether it means anything.
   */
  #press(key) {
    const { display, panes } = this;
    if (!display) return false;
    const slices = this.active === panes[0] ? panes[1] : this.active;
    const count = display.images.pet.length;
    /** @type {Record<string, () => unknown>} */
    const actions = {
      arrowup: () => slices.step(1),
      arrowdown: () => slices.step(-1),
      pageup: () => slices.step(10),
      pagedown: () => slices.step(-10),
      arrowleft: () => panes[0].step(1),
      arrowright: () => panes[0].step(-1),
      r: () => this.#turn(),
      "+": () => this.zoomBy(1),
      "=": () => this.zoomBy(1),
      "-": () => this.zoomBy(-1),
      d: () => this.setWindow(display.top / WINDOW_STEP),
      l: () => this.setWindow(display.top * WINDOW_STEP),
      e: () => this.enlarge(this.active),
      x: () => Object.assign(display, { overlays: !display.overlays }),
      0: () => Object.assign(display, { zoom: 1, angle: 0, top: this.#firstTop }),
    };
    if (display.images.ct) {
      actions.c = () => Object.assign(display, { blend: { fused: "pet", pet: "ct", ct: "fused" }[display.blend] });
    }
    if (count > 1) {
      actions[" "] = () => this.show(this.#before);
      for (let at = 0; at <= count; at++) actions[at + 1] = () => this.show(at < count ? at : DIFFERENCE);
    }
    const action = actions[key.toLowerCase()];
    if (action) this.#change(action);
    return Boolean(action);
  }

  #turn() {
    clearInterval(this.#turning);
    this.#turning = this.#turning ? 0 : setInterval(() => this.panes[0].step(1), TURN_MS);
    part(this.root, "turn", HTMLElement).setAttribute("aria-pressed", `${this.#turning > 0}`);
  }

  /** @param {Display} display */
  #showControls(display) {
    const { names, units } = display.images.header;
    const shown = display.shown === DIFFERENCE ? names.length : display.shown;
    [...part(this.root, "images", HTMLElement).children].forEach((element, at) => {
      element.setAttribute("aria-pressed", `${at === shown}`);
    });
    for (const { name, select } of this.choices) select.value = display[name];
    if (document.activeElement !== this.topField) this.topField.value = `${Number(display.top.toPrecision(3))}`;
    this.topSlider.value = `${Math.log2(display.top / this.#firstTop)}`;
    const [low, high] = display.window.map((value) => written(Number(value.toPrecision(3))));
    const what = names.length > 1 ? `${names[shown] ?? `${names[display.compared]} − ${names[0]}`}: ` : "";
    part(this.root, "scale", HTMLElement).textContent = `${what}${low} to ${high} ${units}`;
    part(this.root, "bar", HTMLElement).style.background = `linear-gradient(90deg, ${display.slicePalette.colours})`;
    part(this.panes[0].element, "title", HTMLElement).textContent =
      display.shown === DIFFERENCE ? `Projection: ${names[display.compared]}` : "Projection";
  }

  /** @param {Display} display */
  #showValues({ images, cursor }) {
    const { pane, event } = this.#pointer ?? {};
    const voxel = pane?.view && event ? pane.view.voxelAt(pane.pointAt(pane.view, event)) : cursor;
    const { names, units, top } = images.header;
    const values = images.pet.map((layer, at) => {
      // Three figures, as in the reports' tables; low values get no more decimals than the window's top.
      const value = images.valueAt(layer, voxel);
      const digits = clamp(2 - Math.floor(Math.log10(Math.max(Math.abs(value), units === "SUV" ? 1 : top))), 0, 20);
      return `${names.length > 1 ? `${names[at]} ` : ""}${written(value, digits)}`;
    });
    const ct = images.ct ? ` · CT ${written(images.valueAt(images.ct, voxel), 0)} HU` : "";
    part(this.root, "values", HTMLElement).textContent = `${units || "Value"}: ${values.join(" · ")}${ct}`;
    const position = images.positionOf(voxel).map((mm) => written(mm, 0));
    part(this.root, "position", HTMLElement).textContent =
      `${event ? "Pointer" : "Cross"} at ${position.join(", ")} mm`;
  }
}

/**
 * @param {number} value
 * @param {number} [digits]
 */
function written(value, digits) {
  const text = digits === undefined ? `${value}` : value.toFixed(digits);
  return text.replace("-", Number(text) ? "−" : "");
}

/** @param {Header} header */
function notesOn({ reduced, spacing, sidesKnown }) {
  const size = [2, 1, 0].map((axis) => spacing[axis].toFixed(1)).join(" × ");
  const notes = [
    reduced && `This is a reduced copy, in voxels of ${size} mm. It shows less noise, and lower maxima, than the scan.`,
    !sidesKnown && "The scan's file leaves left and right in doubt.",
  ];
  return notes.filter(Boolean).join(" ");
}
