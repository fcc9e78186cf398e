// The server behind index.html. It holds the key, runs the query, and gives the page a token for one conversation.

import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { Tallybox } from "tallybox-client";

const { TALLYBOX_URL = "http://127.0.0.1:8080", TALLYBOX_API_KEY, PORT = 3000 } = process.env;
const tallybox = new Tallybox({ url: TALLYBOX_URL, key: TALLYBOX_API_KEY });

// Your application would check here who is asking, and query their rows.
async function newSession() {
  const chat = tallybox.conversation(crypto.randomUUID());
  const turn_id = await chat.startTurn("What do my orders add up to?");
  const { text } = await chat.query(async () => [
    { order_id: 9007199254740993n, item: "Tea", cents: 450 },
    { order_id: 9007199254740995n, item: "Scones", cents: 725 },
  ]);
  const { token } = await chat.token();
  return { url: TALLYBOX_URL, token, conversation_id: chat.id, turn_id, rows: text };
}

async function route({ method, url }) {
  const file = (path) => readFile(new URL(path, import.meta.url));
  if (method === "POST" && url === "/session") return [200, "application/json", JSON.stringify(await newSession())];
  if (url === "/") return [200, "text/html", await file("index.html")];
  if (/^\/dist\/[\w-]+\.js$/.test(url)) return [200, "text/javascript", await file(`..${url}`)];
  return [404, "text/plain", "Not found"];
}

createServer(async (request, response) => {
  const [status, type, body] = await route(request).catch((error) => [500, "text/plain", error.message]);
  response.writeHead(status, { "Content-Type": `${type}; charset=utf-8` }).end(body);
}).listen(PORT, "127.0.0.1", () => console.log(`Open http://127.0.0.1:${PORT}`));
