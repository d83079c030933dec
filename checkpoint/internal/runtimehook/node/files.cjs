// Watches what a program reads, for the texts that name the variable HOSTNAME.
// Node reads the program's modules with the same functions.
"use strict";

const fs = require("fs");
const { URL, fileURLToPath } = require("url");
const { onceLoaded } = require("./builtins.cjs");
const { state } = require("./observer.cjs");
const { noteText } = require("./variable.cjs");
const { replace } = require("./wrapping.cjs");

function watch() {
  // The code may be that of the option --eval.
  noteText("[eval]", process.execArgv.join(" "));
  watchTexts(fs, "readFileSync", (read, args, see) => see(read(args)));
  watchTexts(fs, "readFile", (read, args, see) =>
    read(args.map((arg) => (typeof arg === "function" ? seeing(arg, see) : arg))),
  );
  onceLoaded("internal/fs/promises", () => {
    watchTexts(fs.promises, "readFile", (read, args, see) => Promise.resolve(read(args)).then(see));
  });
}

/** @typedef {(text: unknown) => unknown} See returns the text that it is shown */

/**
 * Watches a method that reads a whole file.
 * @param {object} owner
 * @param {string} name
 * @param {(read: (args: unknown[]) => unknown, args: unknown[], see: See) => unknown} call knows how it delivers the text
 */
function watchTexts(owner, name, call) {
  replace(
    owner,
    name,
    (original) =>
      function (...args) {
        const path = state.isObserving && pathOf(args[0]);
        if (!path) {
          return original.apply(this, args);
        }
        return call(
          (given) => original.apply(this, given),
          args,
          (text) => {
            if (typeof text === "string" || Buffer.isBuffer(text)) {
              noteText(path, text);
            }
            return text;
          },
        );
      },
  );
}

/**
 * Returns a callback that shows its result to see first.
 * @param {Function} callback
 * @param {See} see
 * @returns {(...results: unknown[]) => unknown}
 */
function seeing(callback, see) {
  return (...results) => {
    see(results[1]);
    return callback(...results);
  };
}

/**
 * Returns "" for a descriptor, and for what Node will refuse.
 * @param {unknown} file
 */
function pathOf(file) {
  if (typeof file === "string" || Buffer.isBuffer(file)) {
    return String(file);
  }
  try {
    return file instanceof URL ? fileURLToPath(file) : "";
  } catch {
    return "";
  }
}

module.exports = { watch };
