import assert from "node:assert/strict";
import { test } from "node:test";
import type { Page } from "playwright-core";
import { connect, tool } from "toolnexus-sidecar";
import { address, browser, button, chatAbout, crashSidecar, payments, say, url, visit } from "./running.js";

const chatOf = (page: Page) => new URL(page.url()).searchParams.get("chat");
const imageOf = (page: Page) => page.locator(".user img");

/** Waits until the elements that `selector` finds have exactly these texts. */
async function shows(page: Page, selector: string, texts: string[]): Promise<void> {
  const matches = ([selector, wanted]: string[]) =>
    JSON.stringify([...document.querySelectorAll(selector)].map((each) => each.textContent)) === wanted;
  // On a timeout, the assertion says what the page has instead.
  await page
    .waitForFunction(matches, [selector, JSON.stringify(texts)])
    .catch(async () => assert.deepEqual(await page.locator(selector).allTextContents(), texts));
}

/** Waits until the page shows these messages, each with its reply, and the agent is idle. */
async function showsExchanges(page: Page, ...prompts: string[]): Promise<void> {
  const bubbles = prompts.flatMap((prompt) => [prompt, `You said: ${prompt}`]);
  await shows(page, ".user, .reply, #regenerate", [...bubbles, "Regenerate"]);
}

async function edit(page: Page, index: number, text: string): Promise<void> {
  page.once("dialog", (dialog) => dialog.accept(text));
  await button(page, "Edit").nth(index).click();
}

async function regenerate(page: Page): Promise<void> {
  const oldReply = await page.locator(".reply").last().elementHandle();
  await button(page, "Regenerate").dblclick();
  await oldReply?.waitForElementState("hidden");
}

/** The chat's current handle, and the prompts in that handle's transcript. */
async function storedChat(page: Page) {
  const sidecar = await connect({ address });
  try {
    const { value: session } = await sidecar.listSessions({ labels: { chat: `${chatOf(page)}` } }).next();
    const prompts = [];
    for await (const { input } of sidecar.transcript({ sessionId: session.id, handleId: session.labels.handle })) {
      if (input) prompts.push(input.prompt);
    }
    return { handle: session.labels.handle, prompts };
  } finally {
    await sidecar.close();
  }
}

test("a refund waits for Approve, across a reload and a crash of the sidecar, and is paid once", async () => {
  const page = await chatAbout("Please refund order A-1");
  await button(page, "Approve").waitFor();
  await crashSidecar();
  await page.reload();
  assert.match(await page.locator(".request code").innerText(), /"cents": ?1250/);
  assert.equal(payments.length, 0);
  await button(page, "Approve").click();
  await page.getByText("All done: refunded 12.50 on order A-1.").waitFor();
  assert.equal(payments.length, 1);
  assert.equal(await button(page, "Approve").count(), 0);
});

test("Decline pays nothing", async () => {
  const page = await chatAbout("I want a refund");
  await button(page, "Decline").click();
  await page.getByText("No money has moved.").waitFor();
  assert.deepEqual(payments, []);
});

test("a reply streams, Stop ends it, and the chat goes on", async () => {
  const page = await chatAbout("What is your policy?");
  await page.getByText("Our policy is long").waitFor();
  await button(page, "Stop").click();
  await page.getByText("Stopped").waitFor();
  assert.doesNotMatch(await page.locator(".reply").innerText(), /whole policy/);
  await say(page, "Then I want a refund");
  await button(page, "Approve").waitFor();
  await button(page, "Stop").click();
  await page.getByText("Not approved: cancelled").waitFor();
  await page.reload();
  await page.getByText("Stopped").nth(1).waitFor();
  const [stopped, ...later] = await page.locator(".reply").allTextContents();
  assert.match(stopped, /^Our policy is long/);
  assert.deepEqual(later, ["I can refund that once you approve it."]);
  assert.deepEqual(payments, []);
});

test("markup in a message stays text", async () => {
  const page = await chatAbout("<b>bold</b> <img src=x>");
  await page.getByText("You said: <b>bold</b> <img src=x>").waitFor();
  await page.getByRole("link", { name: "<b>bold</b> <img src=x>" }).waitFor();
  assert.equal(await page.locator("b, img").count(), 0);
});

test("an unknown chat and a malformed answer are refused", async () => {
  const page = await browser.newPage();
  await page.goto(`${url}/?chat=${crypto.randomUUID()}`);
  await page.getByText("This chat cannot be opened.").waitFor();
  const response = await page.request.post(`${url}/chats/${crypto.randomUUID()}/answers`, {
    data: { id: "1", ok: "no" },
  });
  assert.equal(response.status(), 400);
  assert.match((await response.json()).error, /boolean/);
});

test("chats are listed by their first message, and can be opened and deleted", async () => {
  const page = await chatAbout("First topic");
  await showsExchanges(page, "First topic");
  await say(page, "More on it");
  await showsExchanges(page, "First topic", "More on it");
  await page.getByRole("link", { name: "New chat" }).click();
  await say(page, "Second topic");
  await shows(page, "#chats a", ["Second topic", "First topic"]);

  await page.getByRole("link", { name: "First topic" }).click();
  await showsExchanges(page, "First topic", "More on it");
  const deleted = page.url();
  page.once("dialog", (dialog) => dialog.accept());
  await button(page, "Delete First topic").click();
  await shows(page, "#chats a, .user", ["Second topic"]);
  await page.goto(deleted);
  await page.getByText("This chat cannot be opened.").waitFor();
});

test("an image is shown, also after a reload and an edit", async () => {
  const page = await visit();
  const buffer = await page.screenshot({ clip: { x: 0, y: 0, width: 400, height: 120 } });
  const name = '"><b>größe.png';
  const shownImage = () =>
    imageOf(page).evaluate((image: HTMLImageElement) => image.decode().then(() => [image.alt, image.naturalWidth]));
  await page.getByLabel("Images").setInputFiles({ name, mimeType: "image/png", buffer });
  await say(page, "It looks like this");
  await showsExchanges(page, "It looks like this");
  assert.deepEqual(await shownImage(), [name, 400]);
  await page.reload();
  assert.deepEqual(await shownImage(), [name, 400]);
  await edit(page, 0, "It looks broken");
  await showsExchanges(page, "It looks broken");
  assert.deepEqual(await shownImage(), [name, 400]);

  await say(page, "So I want a refund");
  await button(page, "Approve").waitFor();
  assert.equal(await imageOf(page).count(), 1);
  if (process.env.SCREENSHOT) await page.screenshot({ path: process.env.SCREENSHOT });
});

test("an upload is never served as a page", async () => {
  const page = await visit();
  const buffer = Buffer.from("<script>document.title = 'ran'</script>");
  await page.getByLabel("Images").setInputFiles({ name: "a.svg", mimeType: "image/svg+xml", buffer });
  await say(page, "Look");
  await page.getByRole("alert").getByText("image/png").waitFor();
  assert.equal(await page.getByLabel("Message").inputValue(), "Look");

  await page.getByLabel("Images").setInputFiles({ name: "a.html", mimeType: "image/png", buffer });
  await say(page, "Look");
  const source = await imageOf(page).evaluate((image: HTMLImageElement) => image.src);
  const headers = (await page.request.get(source)).headers();
  assert.deepEqual([headers["content-type"], headers["x-content-type-options"]], ["image/png", "nosniff"]);
  assert.match(headers["content-security-policy"], /sandbox/);
  assert.equal((await page.request.get(source.replace(/type=.*/, "type=text/html"))).status(), 400);

  const stranger = await visit();
  assert.equal((await stranger.request.get(source)).status(), 404);
});

test("a visitor can neither see nor change another's chat, or a session that is not a chat", async () => {
  const owner = await chatAbout("My secret");
  await showsExchanges(owner, "My secret");
  const stranger = await chatAbout("Hello");
  await shows(stranger, "#chats a", ["Hello"]);
  const path = `${url}/chats/${chatOf(owner)}`;
  const data = { prompt: "hi", attachments: [], handleId: "root/support.1", task: 1, id: "1", ok: true };
  const { request } = stranger;
  const attempts = [
    request.get(`${path}/events`),
    request.delete(path),
    ...["messages", "edits", "answers", "stop"].map((route) => request.post(`${path}/${route}`, { data })),
  ];
  for (const response of await Promise.all(attempts)) assert.equal(response.status(), 404, response.url());
  assert.equal((await request.delete(`${url}/chats/billing`)).status(), 400);
  assert.equal((await fetch(`${url}/chats`)).status, 400);
  assert.deepEqual((await storedChat(owner)).prompts, ["My secret"]);
});

test("Regenerate replaces the last reply, once for a double click", async () => {
  const page = await chatAbout("one");
  await showsExchanges(page, "one");
  await say(page, "two");
  await showsExchanges(page, "one", "two");
  for (const handle of ["root/support.2", "root/support.3"]) {
    await regenerate(page);
    await showsExchanges(page, "one", "two");
    assert.deepEqual(await storedChat(page), { handle, prompts: ["one", "two"] });
  }
});

test("Edit replaces a message and what follows, in every tab, even a message from before a fork", async () => {
  const page = await chatAbout("a");
  await showsExchanges(page, "a");
  await say(page, "b");
  await showsExchanges(page, "a", "b");
  await say(page, "c");
  await showsExchanges(page, "a", "b", "c");
  const otherTab = await page.context().newPage();
  await otherTab.goto(page.url());
  await showsExchanges(otherTab, "a", "b", "c");

  await edit(page, 2, "C");
  await showsExchanges(page, "a", "b", "C");
  await edit(page, 1, "B");
  await showsExchanges(page, "a", "B");
  await say(page, "d");
  await showsExchanges(otherTab, "a", "B", "d");
  assert.deepEqual((await storedChat(page)).prompts, ["a", "B", "d"]);
});

test("a message steers a reply that is being written, and stops nothing", async () => {
  const page = await chatAbout("What is your policy?");
  const reply = page.locator(".reply");
  await reply.waitFor();
  await say(page, "Only for gifts");
  await shows(page, ".user", ["What is your policy?", "Only for gifts"]);
  const written = await reply.innerText();
  await page.waitForFunction((old) => document.querySelector(".reply")?.textContent !== old, written);
  assert.equal(await page.locator(".note").count(), 0);

  await button(page, "Stop").click();
  await button(page, "Regenerate").click();
  await shows(page, ".user", ["What is your policy?\n\nOnly for gifts"]);
  await button(page, "Stop").click();
});

test("a message steers a task whose tool is running, and is answered after it", async (t) => {
  // A call goes to the host that registered its tool last, so this carrier answers exactly when the test says.
  const carrier = await connect({ address });
  t.after(() => carrier.close());
  let answer = (_: string) => {};
  const answered = new Promise((resolve) => {
    answer = resolve;
  });
  await carrier.serveTools([tool({ name: "track_parcel", run: () => answered })], { drainMs: 0 });

  const page = await chatAbout("Where is my parcel?");
  await page.getByText("Calling track_parcel").waitFor();
  await say(page, "Leave it next door");
  await shows(page, ".user", ["Where is my parcel?", "Leave it next door"]);
  assert.equal(await page.locator(".reply").count(), 1);
  answer("on its way");
  await page.getByText("You said: Leave it next door").waitFor();
  // One Edit button means one task.
  await shows(page, ".edit, .note, #regenerate", ["Edit", "Calling track_parcel", "Regenerate"]);
});
