// Talking to the server, and timing the reader. The types are those of answers.py.

/** @typedef {{position: Position, organ: string, certainty: string | null}} FocusAnswer */
/**
 * @typedef {object} SeriesAnswer
 * @property {number | null} quality
 * @property {string | null} amyloid
 * @property {number | null} confidence
 * @property {FocusAnswer[]} foci
 * @property {boolean} no_focus
 * @property {string} notes
 * @property {number} seconds
 */
/**
 * @typedef {object} ReaderProgress
 * @property {number} visit
 * @property {number} round
 * @property {number} finished
 * @property {number} count
 * @property {string | null} series
 * @property {SeriesAnswer | null} answer
 * @property {string | null} opens
 * @property {Position[]} refused
 */

const RETRY_MS = 2000;
/** A reader who has touched nothing for this long has left the screen. */
const IDLE_MS = 120_000;
/** A browser sends a request of this size even while its page closes. */
const KEEPALIVE_LETTERS = 15_000;

/** The server has said no, and would say so again. */
class Refusal extends Error {}

/**
 * Ask until the server answers.
 * @template T
 * @param {() => Promise<Response>} ask
 * @param {(response: Response) => Promise<T>} read
 * @param {(why: string) => void} onTrouble
 * @returns {Promise<T>}
 */
async function insist(ask, read, onTrouble) {
  for (;;) {
    try {
      const response = await ask();
      if (response.ok) return await read(response);
      if (response.status < 500) throw new Refusal(await response.text());
      onTrouble(await response.text());
    } catch (error) {
      if (error instanceof Refusal) throw error;
      onTrouble("The server does not answer.");
    }
    await new Promise((resume) => setTimeout(resume, RETRY_MS));
  }
}

/**
 * @param {string} address
 * @param {object} message
 */
function post(address, message) {
  const body = JSON.stringify(message);
  return fetch(address, { method: "POST", body, keepalive: body.length < KEEPALIVE_LETTERS });
}

/** Counts the time for which the page is in view and its reader is there. */
class Clock {
  #counted = performance.now();
  #touched = performance.now();
  #visible = !document.hidden;

  /** @param {(seconds: number) => void} add */
  constructor(add) {
    this.add = add;
    const touch = () => {
      this.tick();
      this.#touched = performance.now();
    };
    for (const kind of ["pointermove", "pointerdown", "wheel", "keydown", "visibilitychange"]) {
      document.addEventListener(kind, touch, { capture: true, passive: true });
    }
  }

  /** Hand over the time since the last tick. */
  tick() {
    const now = performance.now();
    if (this.#visible) this.add(Math.max(0, Math.min(now, this.#touched + IDLE_MS) - this.#counted) / 1000);
    [this.#counted, this.#visible] = [now, !document.hidden];
  }
}
