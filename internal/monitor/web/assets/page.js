// @ts-check
// Every page works without this script. It keeps the parts marked data-live current, and runs the live tail.
// All markup comes from the server's templates, which escape names and records.

const refreshMillis = 10_000;
const tailMillis = 1000;
const maxTailRows = 200;

/**
 * Fetches a page of this listener. If that fails, it says so on the page that is shown.
 * @param {string} url
 * @returns {Promise<Document | null>}
 */
async function load(url) {
  const notice = /** @type {HTMLElement} */ (document.getElementById("stale"));
  try {
    // The origin leaves out a user and a password in the page's address, which fetch would refuse.
    const response = await fetch(location.origin + url, { headers: { Accept: "text/html" }, signal: AbortSignal.timeout(30_000) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (!response.ok) {
      throw new Error(page.getElementById("error")?.textContent ?? `status ${response.status}`);
    }
    notice.hidden = true;
    return page;
  } catch (error) {
    notice.textContent = `This page is out of date, since it could not be loaded again. ${error}`;
    notice.hidden = false;
    return null;
  }
}

/**
 * Reports whether replacing an element would take the focus or a selection from the reader.
 * @param {Element} element
 * @returns {boolean}
 */
function isInUse(element) {
  const selection = getSelection();
  const isSelected = selection !== null && !selection.isCollapsed && selection.containsNode(element, true);
  return isSelected || element.contains(document.activeElement);
}

/** @param {Document} page */
function replaceLiveParts(page) {
  document.title = page.title;
  for (const old of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(old.id);
    if (fresh && !isInUse(old)) {
      old.replaceWith(fresh);
    }
  }
}

async function refresh() {
  const page = await load(location.pathname + location.search);
  if (page) {
    replaceLiveParts(page);
  }
}

/**
 * Puts the records that have arrived since the last call at the top of the list.
 * @param {HTMLElement} list
 */
async function extendTail(list) {
  const page = await load(list.dataset.tail ?? "");
  const fresh = page?.getElementById("records");
  if (!page || !fresh) {
    return;
  }
  replaceLiveParts(page);
  list.dataset.tail = fresh.dataset.tail;
  list.prepend(...fresh.children);
  while (list.children.length > maxTailRows) {
    list.lastElementChild?.remove();
  }
}

/**
 * Runs a step again and again while the page can be seen.
 * @param {number} pauseMillis
 * @param {() => Promise<void>} step
 */
async function repeat(pauseMillis, step) {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, pauseMillis));
    if (!document.hidden) {
      await step();
    }
  }
}

const records = document.getElementById("records");
if (records?.dataset.tail) {
  repeat(tailMillis, () => extendTail(records));
} else if (document.querySelector("[data-refresh]")) {
  repeat(refreshMillis, refresh);
}
