// Reads the `text/event-stream` format. `EventSource` can neither POST nor send a key.

export async function* serverSentEvents(
  chunks: AsyncIterable<string>,
): AsyncGenerator<{ event: string; data: string }> {
  let event = "";
  let data: string[] = [];
  for await (const line of lines(chunks)) {
    if (line.startsWith("event:")) event = line.slice("event:".length).trim();
    if (line.startsWith("data:")) data.push(line.slice("data:".length));
    if (line === "") {
      if (data.length) yield { event, data: data.join("\n") };
      event = "";
      data = [];
    }
  }
}

async function* lines(chunks: AsyncIterable<string>): AsyncGenerator<string> {
  let unfinished = "";
  for await (const chunk of chunks) {
    const pieces = chunk.split("\n");
    pieces[0] = unfinished + pieces[0];
    unfinished = pieces.pop() ?? "";
    for (const line of pieces) yield line.endsWith("\r") ? line.slice(0, -1) : line;
  }
}
