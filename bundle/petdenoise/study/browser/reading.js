// The reader's page: one series after another, with every answer sent as it is given.

/** The reading time is saved this often, even if no answer changes. */
const SAVE_TIME_MS = 10_000;

class ReadingPage {
  /** @type {ReaderProgress | null} */
  progress = null;
  /** Whether the server lacks an answer that was given. */
  #unsaved = false;
  /** Whether a request is waiting that will take along every answer given so far. */
  #queued = false;
  /** Requests go one at a time, so that an older answer cannot overtake a newer one. */
  #requests = Promise.resolve();
  #savedSeconds = 0;

  constructor() {
    this.viewer = new Viewer(part(document, "viewer", HTMLElement));
    this.form = new AnswerForm(part(document, "form", HTMLFormElement), this.viewer, () => this.#save());
    this.help = part(document, "help", HTMLDialogElement);
    this.clock = new Clock((seconds) => {
      if (this.form.answer && !this.help.open) this.form.answer.seconds += seconds;
    });
    part(document, "showHelp", HTMLButtonElement).addEventListener("click", () => this.help.showModal());
    part(document, "again", HTMLButtonElement).addEventListener("click", () => location.reload());
    part(document, "finish", HTMLButtonElement).addEventListener("click", () => this.#finish());
    this.help.addEventListener("close", () => this.viewer.focus());
    this.form.root.addEventListener("submit", (event) => event.preventDefault());
    setInterval(() => this.#saveTime(), SAVE_TIME_MS);
    document.addEventListener("visibilitychange", () => this.#saveTime());
    addEventListener("beforeunload", (event) => this.#unsaved && event.preventDefault());
    this.#enqueue(async () => {
      this.viewer.close("Loading…");
      const progress = await this.#ask(() => post("open", {}));
      if (progress.answer?.seconds === 0 && !progress.finished) this.help.showModal();
      await this.#begin(progress);
    });
  }

  /** @param {() => Promise<void>} request */
  #enqueue(request) {
    this.#requests = this.#requests.then(request).catch((error) => {
      this.#unsaved = false;
      this.#stop("The reading has stopped here", `${error.message}`, true);
    });
  }

  /**
   * @param {() => Promise<Response>} request
   * @returns {Promise<ReaderProgress>}
   */
  async #ask(request) {
    const progress = await insist(
      request,
      (response) => response.json(),
      (why) => this.#status(`Not saved. ${why} Keep this page open: it tries again.`, true),
    );
    this.#status(this.#queued ? "Saving…" : "Saved");
    return progress;
  }

  /**
   * @param {string} text
   * @param {boolean} isTrouble
   */
  #status(text, isTrouble = false) {
    Object.assign(part(document, "status", HTMLElement), { textContent: text, className: isTrouble ? "trouble" : "" });
  }

  /** @param {ReaderProgress} progress */
  async #begin(progress) {
    this.progress = progress;
    const { series, round, finished, count, opens, answer } = progress;
    this.form.show(null);
    this.form.root.classList.remove("asked");
    if (opens) {
      const day = new Date(`${opens}T12:00`).toLocaleDateString("en-GB", { dateStyle: "long" });
      return this.#stop(
        `Round ${round - 1} is finished`,
        `Thank you. Round ${round} opens on ${day}, at this same link.`,
      );
    }
    if (!series)
      return this.#stop(
        "You have read every series",
        "Thank you. Your answers are saved, and you can close this page.",
      );
    part(document, "place", HTMLElement).textContent = `Round ${round}, series ${finished + 1} of ${count}: ${series}`;
    this.viewer.close("Loading the images…");
    const packed = await insist(
      () => fetch(`images/${series}`),
      (response) => response.arrayBuffer(),
      (why) => this.viewer.say(`The images cannot be loaded. ${why}`),
    );
    this.viewer.open(new Images(packed));
    this.clock.tick();
    this.form.show(answer);
    this.#savedSeconds = answer?.seconds ?? 0;
    if (!this.help.open) this.viewer.focus();
    scrollTo(0, 0);
  }

  /**
   * @param {string} heading
   * @param {string} text
   */
  #stop(heading, text, canGoOn = false) {
    this.form.show(null);
    this.viewer.close("");
    this.#status("");
    document.body.classList.add("stopped");
    part(document, "place", HTMLElement).textContent = "";
    part(document, "stopHeading", HTMLElement).textContent = heading;
    part(document, "stopText", HTMLElement).textContent = text;
    part(document, "again", HTMLElement).hidden = !canGoOn;
  }

  #saveTime() {
    this.clock.tick();
    if ((this.form.answer?.seconds ?? 0) > this.#savedSeconds && !this.form.root.inert) this.#send(false);
  }

  #save() {
    if (!this.#unsaved) this.#status("Saving…");
    this.#unsaved = true;
    this.#send(false);
  }

  #finish() {
    const missing = this.form.missing();
    this.form.root.classList.add("asked");
    this.form.say(missing.join(" "));
    if (missing.length || this.form.root.inert) return;
    this.form.root.inert = true;
    this.#unsaved = true;
    this.#send(true);
  }

  /** @param {boolean} finish */
  #send(finish) {
    if (this.#queued && !finish) return;
    this.#queued = true;
    const { answer } = this.form;
    const { visit, series } = this.progress ?? {};
    this.#enqueue(async () => {
      this.#queued = false;
      if (!answer || answer !== this.form.answer) return;
      this.clock.tick();
      this.#savedSeconds = answer.seconds;
      const progress = await this.#ask(() => post("answer", { visit, series, answer, finish }));
      this.#unsaved = this.#queued;
      if (progress.series !== series) return this.#begin(progress);
      this.form.drop(progress.refused);
      if (finish) this.form.root.inert = false;
    });
  }
}

new ReadingPage();
