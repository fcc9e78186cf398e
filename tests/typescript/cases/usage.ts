// Compiled, never run: what an application can write with the package's types, and what it cannot.

import { type api, type Execution, isRefusal, Tallybox } from "tallybox-client";

const tallybox = new Tallybox({ key: async () => "token" });
const chat = tallybox.conversation("chat");

interface Visit {
  kg: number;
}
declare function visits(): Promise<Visit[]>;

export const plain: Visit[] = (await chat.query(visits)).data;
export const noted: Visit[] = (await chat.query(async () => ({ data: await visits(), types: { kg: "decimal" } }))).data;
export const execution: Execution = await chat.exec("df", { require_data: "if_queried", seed: 1n });
export const status: api.Status = execution.status;
export const openai: { type: "function"; function: { name: string } }[] = await chat.toolDefinitions("openai");
export const anthropic: { input_schema: { type: "object" } }[] = await chat.toolDefinitions("anthropic");

for await (const { event, data } of chat.stream({ command: "ls" })) {
  if (event === "stdout") data.text.trim();
  if (event === "finished") await Promise.all(data.figures.map((figure) => tallybox.download(figure)));
}
await tallybox.download(await chat.upload("a.bin", new Uint8Array(1)));

tallybox.conversation("chat", {
  tools: {
    visits: { query: true, run: ({ year }: { year: number }, { signal }) => (signal?.aborted ? [] : [{ year }]) },
  },
});

// @ts-expect-error: only a conversation's own object may name it.
await tallybox.exec("data", { conversation_id: "chat" });
// @ts-expect-error: there is no such profile.
await chat.exec("1", { profile: "huge" });
// @ts-expect-error: the rows go under `data`.
await chat.addResult({ rows: [] });
// @ts-expect-error: there is no such code.
isRefusal(null, "source_gone");
