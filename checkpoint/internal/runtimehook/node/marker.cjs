// The 72 bytes that cri-shim finds in the saved memory, and changes at every restore.
"use strict";

const SIZE = 72;
const HEAD_OFFSET = 0;
const KIND_OFFSET = 24;
const TOKEN_OFFSET = 40;
const TAIL_OFFSET = 56;
const KIND_NODE = 2;

// An ArrayBuffer's bytes are outside the collected heap, and do not move. JavaScript cannot learn their address.
const memory = new ArrayBuffer(SIZE);
// 64 of the token's bits are enough to notice a restore.
const token = new Int32Array(memory, TOKEN_OFFSET, 2);

/** Completes the marker, so that cri-shim finds it. */
function publish() {
  const bytes = Buffer.from(memory);
  bytes.writeUInt32LE(KIND_NODE, KIND_OFFSET);
  bytes.write("]cri-shim marker", TAIL_OFFSET, "latin1");
  bytes.write("cri-shim marker[", HEAD_OFFSET, "latin1");
}

/**
 * Returns a function that runs the action if there has been a restore since it last did.
 * @param {() => void} action
 */
function afterRestore(action) {
  const seen = new Int32Array(2);
  return () => {
    if (token[0] !== seen[0] || token[1] !== seen[1]) {
      seen.set(token);
      action();
    }
  };
}

module.exports = { publish, afterRestore };
