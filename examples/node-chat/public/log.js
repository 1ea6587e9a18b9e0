// Draws a chat from its events, with the buttons that belong to its messages.
/** @import { Attachment, Event, Request } from "toolnexus-sidecar" */
/** @typedef {{ prompt: string, attachments: Attachment[] }} Message */
/** @typedef {{ handleId: string, task: number }} Place */
import { add, byId, call, showProblem } from "./page.js";

const log = byId("log");
const stop = /** @type {HTMLButtonElement} */ (byId("stop"));

export class Log {
  #path;
  /** The buttons of each open Request. @type {Map<string, HTMLElement>} */
  #choices = new Map();
  /** The reply that is being written. @type {HTMLElement | undefined} */
  #reply;
  /** The text of the latest task's last complete reply. */
  #replied = "";
  /** The message that started the latest task, and those that steered it. @type {Message[]} */
  #messages = [];

  /** Starts with an empty page. @param {string} path */
  constructor(path) {
    this.#path = path;
    log.replaceChildren();
    stop.disabled = true;
  }

  /** @param {Event} event */
  draw(event) {
    const { taskStarted, steered, textDelta, toolCalled, requestOpened, requestAnswered: answer, taskSettled } = event;
    const place = { handleId: event.handleId, task: event.task };
    if (taskStarted?.input) this.#start(place, taskStarted.input);
    if (steered) this.#addMessage(steered);
    if (textDelta) {
      this.#reply ??= add(log, "div", "reply");
      this.#reply.append(textDelta.text);
    }
    if (event.modelReplied) this.#replied = event.modelReplied.text;
    if (event.modelRetried) this.#reply?.remove();
    if (toolCalled) add(log, "div", "note", `Calling ${toolCalled.name}`);
    if (requestOpened) this.#ask(requestOpened);
    if (answer)
      this.#choices.get(answer.id)?.replaceChildren(answer.ok ? "Approved" : `Not approved: ${answer.reason}`);
    if (taskSettled) this.#settle(place, taskSettled);
    if (event.modelRetried || event.modelReplied || taskSettled) this.#reply = undefined;
  }

  /** @param {Place} place @param {Message} message */
  #start(place, message) {
    this.#messages = [];
    this.#replied = "";
    document.getElementById("regenerate")?.remove();
    this.#addMessage(message);
    const edit = add(log, "button", "quiet edit", "Edit");
    edit.onclick = () => {
      const edited = prompt("Edit this message. All that follows it is replaced.", message.prompt);
      if (edited) this.#post("edits", { ...place, prompt: edited, attachments: message.attachments });
    };
    stop.disabled = false;
    stop.onclick = () => this.#post("stop", place);
  }

  /** @param {Place} place @param {NonNullable<Event["taskSettled"]>} result */
  #settle(place, { status, text, partialText }) {
    // A reply that was stopped halfway has no deltas after a reload, so its text comes from the result.
    if (partialText && partialText !== this.#replied && !this.#reply) add(log, "div", "reply", partialText);
    if (status !== "done") add(log, "div", "note", status === "interrupted" ? "Stopped" : `Not finished: ${text}`);
    stop.disabled = true;
    // The new reply has to heed what steered the old one, so those messages are sent again too.
    const prompt = this.#messages.map((message) => message.prompt).join("\n\n");
    const attachments = this.#messages.flatMap((message) => message.attachments);
    const regenerate = add(log, "button", "quiet", "Regenerate");
    regenerate.id = "regenerate";
    regenerate.onclick = () => this.#post("edits", { ...place, prompt, attachments });
  }

  /** @param {Message} message */
  #addMessage(message) {
    this.#messages.push(message);
    const bubble = add(log, "div", "user", message.prompt);
    for (const { digest, mediaType = "", name = "" } of message.attachments) {
      const image = add(bubble, "img", "");
      image.alt = name;
      image.src = `${this.#path}/images/${digest}?${new URLSearchParams({ type: mediaType })}`;
    }
  }

  /** @param {Request} request */
  #ask({ id, prompt, dataJson }) {
    const card = add(log, "div", "request", prompt);
    // As the sidecar wrote it: JSON.parse could round the very number that is being approved.
    add(card, "code", "", dataJson);
    const row = add(card, "div", "choices");
    add(row, "button", "primary", "Approve").onclick = () => this.#post("answers", { id, ok: true });
    add(row, "button", "", "Decline").onclick = () => this.#post("answers", { id, ok: false });
    this.#choices.set(id, row);
  }

  /** @param {string} route @param {object} body */
  #post(route, body) {
    showProblem("");
    call("POST", `${this.#path}/${route}`, body);
  }
}
