# Runs jobs in WebAssembly, inside the service's own container, with no socket and no privilege:
#
#   docker compose -f compose.yaml -f compose-wasm.yaml up
#
# The first start fetches and compiles Python, which takes a minute or two and 2.5 GB. See docs/webassembly.md.
services:
  tallybox:
    environment:
      TALLYBOX_BACKEND: wasm
      TALLYBOX_WASM_BUILD:
      # Jobs' files stay in memory, and go with the container.
      TMPDIR: /tmp
    tmpfs:
      - /tmp:mode=1777
