// Uploads and downloads.

import type { File as StoredFile, OutputFile } from "./api.js";
import { TransportError } from "./errors.js";
import type { Http } from "./http.js";
import { hex } from "./text.js";

/** Text is stored as UTF-8. */
export type FileContent = string | Blob | ArrayBuffer | ArrayBufferView;

export function asBytes(content: FileContent): Blob {
  return new Blob([content as BlobPart]);
}

export function upload(http: Http, name: string, content: FileContent, conversationId?: string): Promise<StoredFile> {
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
