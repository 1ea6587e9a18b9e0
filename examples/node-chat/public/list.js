// Draws the list of the visitor's chats.
import { add, byId, call, pathOf } from "./page.js";

/** @param {string | null} current */
export async function drawList(current) {
  const chats = await call("GET", "/chats");
  if (!chats) return;
  const list = byId("chats");
  list.replaceChildren();
  for (const { chat, title } of chats) {
    const item = add(list, "li", "");
    const link = add(item, "a", "", title);
    link.href = `/?${new URLSearchParams({ chat })}`;
    if (chat === current) link.ariaCurrent = "page";
    const remove = add(item, "button", "quiet", "×");
    remove.ariaLabel = `Delete ${title}`;
    remove.onclick = async () => {
      if (!confirm(`Delete "${title}"?`) || !(await call("DELETE", pathOf(chat)))) return;
      if (chat === current) location.assign("/");
      else drawList(current);
    };
  }
}
