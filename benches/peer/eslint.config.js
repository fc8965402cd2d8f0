import js from "@eslint/js";

// tsc knows the globals of Node and of browsers, and reports any other name.
export default [js.configs.recommended, { rules: { "no-undef": "off" } }];
