// The viewer in a report. It reads its images from a script beside the page, and the page's links lead into it.

/**
 * @param {string} address Of the file that `Images.write` made.
 * @returns {Promise<Images>}
 */
async function imagesFromFile(address) {
  /** @type {HTMLScriptElement & {packed?: string[]}} */
  const script = document.createElement("script");
  await new Promise((onload, onerror) =>
    document.head.append(Object.assign(script, { onload, onerror, src: address })),
  );
  script.remove();
  const parts = /** @type {string[]} */ (script.packed).map((text) => {
    const letters = atob(text);
    const bytes = new Uint8Array(letters.length);
    for (let at = 0; at < bytes.length; at++) bytes[at] = letters.charCodeAt(at);
    return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).arrayBuffer();
  });
  script.packed = undefined;
  const buffers = await Promise.all(parts);
  const packed = new Uint8Array(buffers.reduce((length, buffer) => length + buffer.byteLength, 0));
  let offset = 0;
  for (const buffer of buffers) {
    packed.set(new Uint8Array(buffer), offset);
    offset += buffer.byteLength;
  }
  return new Images(packed.buffer);
}

/**
 * The card or the table's rows that a link speaks for.
 * @param {HTMLElement} link
 */
function around(link) {
  const areas = [];
  let area = link.closest("figure, tr");
  while (area && (!areas.length || area.matches("tr.repeated"))) {
    areas.push(area);
    area = area.nextElementSibling;
  }
  return areas;
}

/** @param {HTMLElement} root */
function serveReport(root) {
  const viewer = new Viewer(root);
  const dialog = root.closest("dialog");
  const links = [.../** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll("a.to-viewer"))];
  /** @type {(link: HTMLElement) => string} */
  const fileOf = (link) => link.dataset.file ?? root.dataset.file ?? "";
  /** @type {(link: HTMLElement) => Position} */
  const positionOf = (link) => JSON.parse(link.dataset.position ?? "");
  let [wanted, loading] = ["", Promise.resolve()];

  /** @param {string} file */
  async function load(file) {
    viewer.close("Loading the images…");
    try {
      const images = await imagesFromFile(file);
      if (file !== wanted) return;
      viewer.open(images);
    } catch {
      if (file !== wanted) return;
      viewer.close(`The images cannot be read. Keep the file ${file} beside this page, and use a current browser.`);
    }
    ring(file);
  }

  /**
   * @param {string} file
   * @param {string} [image] The one that the links are about, if the file has several results.
   */
  function ring(file, image) {
    const own = links.filter((link) => fileOf(link) === file && link.dataset.image === image && link.dataset.ring);
    viewer.setRings(own.map((link) => ({ position: positionOf(link), label: link.dataset.ring ?? "" })));
  }

  /** @param {string} file */
  function want(file) {
    if (file !== wanted) [wanted, loading] = [file, load(file)];
    return loading;
  }

  for (const link of links) {
    link.addEventListener("click", async (event) => {
      if (dialog) {
        event.preventDefault();
        part(dialog, "heading", HTMLElement).textContent = link.title;
        dialog.showModal();
      }
      await want(fileOf(link));
      if (wanted !== fileOf(link)) return;
      if (link.dataset.image) viewer.compare(link.dataset.image);
      ring(wanted, link.dataset.image);
      viewer.goTo(positionOf(link));
      viewer.focus();
    });
    for (const area of around(link)) {
      area.classList.add("leads-to-viewer");
      area.addEventListener("click", ({ target }) => {
        // Someone who selects a figure wants to copy it.
        if (!link.contains(/** @type {Node} */ (target)) && getSelection()?.isCollapsed) link.click();
      });
    }
  }
  if (root.dataset.file) want(root.dataset.file).then(() => links[0] && viewer.goTo(positionOf(links[0])));
}

serveReport(part(document, "viewer", HTMLElement));
