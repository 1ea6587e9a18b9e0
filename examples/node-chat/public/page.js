// What the page's scripts share. Whatever a person or the model wrote goes in as text, never as HTML.

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @template {keyof HTMLElementTagNameMap} Tag @param {HTMLElement} parent @param {Tag} tag @param {string} className */
export function add(parent, tag, className, textContent = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent }));
}

/** @param {string} chat */
export const pathOf = (chat) => `/chats/${encodeURIComponent(chat)}`;

/** Gives the server's answer, or shows why there is none. @param {string} method @param {string} path @param {object} [body] */
export async function call(method, path, body) {
  try {
    const headers = { "content-type": "application/json" };
    const response = await fetch(path, { method, headers, body: JSON.stringify(body) });
    const answer = await response.json();
    if (response.ok) return answer;
    showProblem(answer.error);
  } catch {
    showProblem("The server did not answer.");
  }
}

/** @param {string} text */
export function showProblem(text) {
  byId("problem").textContent = text;
}
