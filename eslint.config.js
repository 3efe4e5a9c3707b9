import js from "@eslint/js";
import globals from "globals";

// These were written before the checks, and are exempt from both. Add none.
const UNCHECKED = [
  "simulation/report/templates/report.js",
  "web/static/lib/{address,api,dom,drawing,format,identity,live,terminal,transcript}.js",
  "web/static/main.js",
  "web/static/pages/{best-time,jobs,queue-editor,queues,sign-in,submit-form,submit,usage}.js",
  "web/static/pages/clusters/{page,panels,rack,survey}.js",
  "web/static/pages/job/{actions,graph,links,logs,members,overview,page,tasks,timeline,usage}.js",
  "web/static/parts/{chart,controls,editor,icons,job-table,keys,layout,overlays,shell}.js",
];

// TypeScript looks only at files that ask for it.
const typed = {
  create: (context) => ({
    Program(node) {
      if (!context.sourceCode.text.startsWith("// @ts-check\n"))
        context.report({ node, message: "Begin the file with `// @ts-check`." });
    },
  }),
};

export default [
  { ignores: [".*/", ...UNCHECKED.map((path) => `src/muster/${path}`)] },
  js.configs.recommended,
  {
    files: ["src/**/*.js"],
    languageOptions: { globals: globals.browser },
    plugins: { muster: { rules: { typed } } },
    rules: { "muster/typed": "error", eqeqeq: ["error", "smart"], "prefer-const": "error" },
  },
];
