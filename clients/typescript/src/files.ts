// Uploads and downloads.

import type { File as StoredFile, OutputFile } from "./api.js";
import { EncodingError, TransportError } from "./errors.js";
import type { Http } from "./http.js";
import { hex } from "./text.js";

/** Text is stored as UTF-8. */
export type FileContent = string | Blob | ArrayBuffer | ArrayBufferView;

export function asBytes(content: FileContent): Blob {
  // A Blob would hold any other value as its string, such as "[object Promise]". Tags also match across realms.
  const isBinary = /^\[object (Blob|File|ArrayBuffer)\]$/.test(Object.prototype.toString.call(content));
  if (typeof content !== "string" && !isBinary && !ArrayBuffer.isView(content)) {
    throw new EncodingError("A file's content must be text, a Blob or bytes.");
  }
  return new Blob([content as BlobPart]);
}

export async function upload(
  http: Http,
  name: string,
  content: FileContent,
  conversationId?: string,
): Promise<StoredFile> {
  return http.json("POST /v1/files", {
    query: { name, conversation_id: conversationId },
    body: asBytes(content),
    slow: true,
    repeatable: false,
  });
}

export async function download(http: Http, file: OutputFile): Promise<Blob> {
  const content = await http.blob("GET /v1/files/{id}", { path: { id: file.id }, slow: true });
  // A page that is served without TLS has no `crypto.subtle`, and can compare only the size.
  const digest = await crypto.subtle?.digest("SHA-256", await content.arrayBuffer());
  if (content.size !== file.bytes || (digest && hex(new Uint8Array(digest)) !== file.sha256)) {
    throw new TransportError(`The bytes of ${file.name} do not match their SHA-256.`);
  }
  return content;
}
