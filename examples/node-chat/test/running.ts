// The example as a user runs it: a sidecar, the server and a browser.
import assert from "node:assert/strict";
import { type ChildProcess, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after, afterEach } from "node:test";
import { chromium, type Page } from "playwright-core";

const folder = mkdtempSync(join(tmpdir(), "node-chat-"));
export const address = `unix:${join(folder, "sidecar.sock")}`;
const config = join(folder, "sidecar.yaml");
writeFileSync(config, `listen: ${address}\n${readFileSync("sidecar.yaml", "utf8")}`);

const startSidecar = () =>
  spawn(process.env.SIDECAR ?? "toolnexus-sidecar", ["serve", "--config", config], {
    stdio: ["ignore", "ignore", "inherit"],
  });
async function end(child: ChildProcess, signal: NodeJS.Signals): Promise<void> {
  if (child.kill(signal)) await once(child, "exit");
}

let sidecar = startSidecar();
const env = { TOOLNEXUS_ADDRESS: address, PORT: "0" };
const server = spawn(process.execPath, ["build/src/main.js"], { env, stdio: ["ignore", "pipe", "inherit"] });
process.on("exit", () => {
  for (const child of [server, sidecar]) child.kill("SIGKILL");
});
const lines = createInterface(server.stdout);
export const [url] = await once(lines, "line");
export const payments: string[] = [];
lines.on("line", (line) => payments.push(line));

export const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim(),
  args: ["--disable-gpu", "--disable-quic"],
});
afterEach(() => Promise.all(browser.contexts().map((context) => context.close())));
after(async () => {
  await browser.close();
  await end(server, "SIGTERM");
  await end(sidecar, "SIGKILL");
  rmSync(folder, { recursive: true });
  assert.equal(server.exitCode, 0);
});

export async function crashSidecar(): Promise<void> {
  await end(sidecar, "SIGKILL");
  sidecar = startSidecar();
}

export const button = (page: Page, name: string) => page.getByRole("button", { name, exact: true });

export async function say(page: Page, text: string): Promise<void> {
  await page.getByLabel("Message").fill(text);
  await button(page, "Send").click();
}

/** The page of a new visitor. */
export async function visit(): Promise<Page> {
  const context = await browser.newContext({ viewport: { width: 900, height: 720 } });
  context.setDefaultTimeout(90_000);
  const page = await context.newPage();
  await page.goto(url);
  return page;
}

export async function chatAbout(text: string): Promise<Page> {
  payments.length = 0;
  const page = await visit();
  await say(page, text);
  return page;
}
