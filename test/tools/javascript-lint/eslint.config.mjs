import js from "@eslint/js";

// TypeScript knows Node's globals, and reports undefined names.
export default [js.configs.recommended, { rules: { "no-undef": "off" } }];
