// The questions beside the images. templates/reading.html holds those that the study asks.

/** Two marks this near are one focus that was marked twice. */
const SAME_FOCUS_MM = 5;
const MARK_COLOUR = "#009a44";

class AnswerForm {
  /** @type {SeriesAnswer | null} */
  answer = null;
  /** @type {FocusAnswer | null} The one that was answered last. */
  #latest = null;

  /**
   * @param {HTMLFormElement} root
   * @param {Viewer} viewer
   * @param {() => void} onChange
   */
  constructor(root, viewer, onChange) {
    this.root = root;
    this.viewer = viewer;
    this.onChange = onChange;
    this.list = root.querySelector("ol");
    root.addEventListener("input", ({ target }) => {
      if (!this.answer || !(target instanceof HTMLInputElement || target instanceof HTMLTextAreaElement)) return;
      if (!(target.name in this.answer)) return;
      Object.assign(this.answer, { [target.name]: valueIn(target) });
      this.#changed();
    });
    // After the mouse has given an answer, an arrow key must move a slice, and not that answer.
    root.addEventListener("click", ({ target, detail }) => {
      const isChoice = target instanceof Element && target.closest("button, .choice");
      if (detail && isChoice) setTimeout(() => viewer.focus());
    });
    if (!this.list) return;
    viewer.onDoubleClick = () => this.#mark();
    part(root, "mark", HTMLButtonElement).addEventListener("click", () => this.#mark());
    part(root, "same", HTMLButtonElement).addEventListener("click", () => {
      const { organ, certainty } = /** @type {FocusAnswer} */ (this.#latest);
      for (const focus of this.#blank()) Object.assign(focus, { organ, certainty });
      this.#listFoci();
      this.#changed();
    });
    document.addEventListener("keydown", (event) => {
      if (event.key.toLowerCase() === "m" && viewer.takesKey(event)) this.#mark();
    });
  }

  /** @param {SeriesAnswer | null} answer Null while there is nothing to answer. */
  show(answer) {
    [this.answer, this.#latest] = [answer, null];
    this.root.reset();
    this.root.inert = !answer;
    for (const [name, value] of Object.entries(answer ?? {})) {
      const field = this.root.elements.namedItem(name);
      if (field instanceof HTMLInputElement && field.type === "checkbox") field.checked = value === true;
      else if (field && "value" in field && value !== null) field.value = `${value}`;
    }
    this.#listFoci();
    this.say("");
  }

  /** @param {string} text */
  say(text) {
    part(this.root, "hint", HTMLElement).textContent = text;
  }

  /** @returns {string[]} What the reader has yet to do. */
  missing() {
    if (!this.answer) return [];
    const { answer } = this;
    const lacks = (/** @type {keyof SeriesAnswer} */ name) =>
      this.root.elements.namedItem(name) && answer[name] === null;
    const unfinished = answer.foci.flatMap((focus, at) => (focus.organ && focus.certainty ? [] : [at + 1]));
    const others = unfinished.length > 1 ? `, and of ${unfinished.length - 1} more` : "";
    return [
      this.list && !answer.foci.length && !answer.no_focus ? "Mark a focus, or tick “No focus”." : "",
      unfinished.length ? `Choose the organ and certainty of focus ${unfinished[0]}${others}.` : "",
      lacks("amyloid") ? "Give the amyloid status." : "",
      lacks("confidence") ? "Give your confidence, from 0 to 100." : "",
      lacks("quality") ? "Score the image quality." : "",
    ].filter(Boolean);
  }

  /** @param {Position[]} positions Of marks that the server has not kept. */
  drop(positions) {
    if (!this.answer || !positions.length) return;
    this.answer.foci = this.answer.foci.filter((focus) => !positions.some((at) => apart(at, focus.position) < 0.01));
    this.#listFoci();
    this.say("A mark lay outside the patient, and was removed.");
  }

  #mark() {
    const { answer, viewer, list } = this;
    if (!answer || !viewer.display || !list || this.root.inert) return;
    const position = viewer.display.images.positionOf(viewer.display.cursor).map((mm) => Math.round(mm * 10) / 10);
    const same = answer.foci.findIndex((focus) => apart(focus.position, position) < SAME_FOCUS_MM);
    if (same >= 0) return this.say(`That is focus ${same + 1} already.`);
    if (answer.foci.length >= Number(list.dataset.most)) return this.say("No more foci can be marked.");
    answer.foci.push({ position, organ: "", certainty: null });
    answer.no_focus = false;
    viewer.display.overlays = true;
    this.#listFoci();
    list.scrollTop = list.scrollHeight;
    this.#changed();
  }

  #changed() {
    if (this.root.classList.contains("asked")) this.say(this.missing().join(" "));
    else this.say("");
    this.onChange();
  }

  #blank() {
    return this.answer?.foci.filter((focus) => !focus.organ && !focus.certainty) ?? [];
  }

  /** For a liver full of lesions. Nothing is filled in unless the reader asks. */
  #offerSame() {
    const { organ, certainty } = this.#latest ?? {};
    const count = this.#blank().length;
    const textContent = `Make the ${count} blank foci ${organ}, ${certainty}`;
    Object.assign(part(this.root, "same", HTMLElement), { textContent, hidden: !(organ && certainty && count > 1) });
  }

  #listFoci() {
    if (!this.list) return;
    this.#offerSame();
    const foci = this.answer?.foci ?? [];
    this.list.replaceChildren(...foci.map((focus, at) => this.#row(focus, at + 1)));
    Object.assign(part(this.root, "none", HTMLInputElement), {
      disabled: foci.length > 0,
      checked: this.answer?.no_focus,
    });
    this.viewer.setRings(foci.map(({ position }, at) => ({ position, label: `${at + 1}`, colour: MARK_COLOUR })));
  }

  /**
   * @param {FocusAnswer} focus
   * @param {number} number
   */
  #row(focus, number) {
    const row = document.importNode(part(document, "focus", HTMLTemplateElement).content, true);
    const go = part(row, "go", HTMLButtonElement);
    go.textContent = `Focus ${number}`;
    go.addEventListener("click", () => this.viewer.goTo(focus.position));
    for (const name of /** @type {const} */ (["organ", "certainty"])) {
      const select = part(row, name, HTMLSelectElement);
      select.ariaLabel = `${select.ariaLabel} of focus ${number}`;
      // The organiser may have changed the list since this was chosen.
      const chosen = focus[name] ?? "";
      if (![...select.options].some((option) => option.value === chosen)) select.add(new Option(chosen));
      select.value = chosen;
      let byMouse = false;
      select.addEventListener("pointerdown", () => {
        byMouse = true;
      });
      select.addEventListener("change", () => {
        focus[name] = select.value;
        this.#latest = focus;
        this.#offerSame();
        if (byMouse) this.viewer.focus();
        byMouse = false;
        this.#changed();
      });
    }
    const remove = part(row, "remove", HTMLButtonElement);
    remove.ariaLabel = `Remove focus ${number}`;
    remove.addEventListener("click", () => {
      this.answer?.foci.splice(number - 1, 1);
      this.#listFoci();
      this.#changed();
    });
    return row;
  }
}

/** @param {HTMLInputElement | HTMLTextAreaElement} field */
function valueIn(field) {
  if (field instanceof HTMLInputElement && field.type === "checkbox") return field.checked;
  if (field.dataset.number === undefined) return field.value.toWellFormed();
  return field.value && field.validity.valid ? Number(field.value) : null;
}

/**
 * @param {Position} one
 * @param {Position} other
 */
function apart(one, other) {
  return Math.hypot(...one.map((mm, axis) => mm - other[axis]));
}
