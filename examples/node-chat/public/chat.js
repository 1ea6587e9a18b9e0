// Follows the chat that the address names, and sends what is typed. A new chat is made with its first message.
import { drawList } from "./list.js";
import { Log } from "./log.js";
import { byId, call, pathOf, showProblem } from "./page.js";

const RECONNECTING = "Reconnecting…";

const input = /** @type {HTMLInputElement} */ (byId("prompt"));
const picker = /** @type {HTMLInputElement} */ (byId("images"));
const send = /** @type {HTMLButtonElement} */ (byId("send"));
let chat = new URLSearchParams(location.search).get("chat");

/** @param {string} path */
function follow(path) {
  const events = new EventSource(`${path}/events`);
  // Each connection replays the chat from its start.
  events.onopen = () => {
    const log = new Log(path);
    if (byId("problem").textContent === RECONNECTING) showProblem("");
    events.onmessage = ({ data }) => {
      const pane = byId("log");
      const following = pane.scrollHeight - pane.scrollTop - pane.clientHeight < 40;
      log.draw(JSON.parse(data));
      if (following) pane.scrollTop = pane.scrollHeight;
    };
  };
  events.addEventListener("forked", () => {
    events.close();
    follow(path);
  });
  events.onerror = () => {
    showProblem(events.readyState === EventSource.CLOSED ? "This chat cannot be opened." : RECONNECTING);
  };
}

async function startChat() {
  const created = await call("POST", "/chats");
  if (!created) return null;
  history.replaceState(null, "", `?${new URLSearchParams({ chat: created.chat })}`);
  follow(pathOf(created.chat));
  return created.chat;
}

/** @param {File} file */
function attachmentOf(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ name: file.name, mediaType: file.type, data: `${reader.result}`.split(",")[1] });
    reader.onerror = () => reject(new Error(`${file.name} cannot be read.`));
    reader.readAsDataURL(file);
  });
}

/** Gives whether the server took the message. @param {string} prompt */
async function sendMessage(prompt) {
  const attachments = await Promise.all([...(picker.files ?? [])].map(attachmentOf));
  chat ??= await startChat();
  return Boolean(chat && (await call("POST", `${pathOf(chat)}/messages`, { prompt, attachments })));
}

input.form?.addEventListener("submit", async (event) => {
  event.preventDefault();
  const prompt = input.value;
  input.value = "";
  showProblem("");
  send.disabled = true;
  picker.disabled = true;
  if (await sendMessage(prompt).catch((error) => showProblem(error.message))) picker.value = "";
  else input.value ||= prompt;
  send.disabled = false;
  picker.disabled = false;
  drawList(chat);
});

if (chat) follow(pathOf(chat));
drawList(chat);
send.disabled = false;
