// Ace, with a mode for Calyx. style.css gives it the page's colours.
const STORED = "wavescope-drafts";
const CALYX = [
  ["comment", /\/\/.*$/],
  ["string", /"[^"]*"/],
  ["constant.numeric", /\b\d+('[bdhox][\da-fA-F]+)?\b/],
  ["support.function", /@\w+/],
  ["keyword", /\b(import|extern|primitive|component|cells|wires|control|group|comb|static|ref)\b/],
  ["keyword", /\b(seq|par|if|else|while|with|repeat|invoke)\b/],
  ["identifier", /\w+/],
];

if (!window.wavescopeDrafts) {
  window.wavescopeDrafts = JSON.parse(sessionStorage.getItem(STORED) ?? "{}");
  addEventListener("pagehide", () => sessionStorage.setItem(STORED, JSON.stringify(window.wavescopeDrafts)));
}
const drafts = window.wavescopeDrafts;

function loaded(path) {
  return (window.wavescopeAce ??= new Promise((resume) => {
    document.head.append(Object.assign(document.createElement("script"), { src: `${path}/ace.js`, onload: resume }));
  }));
}

function calyxMode() {
  const mode = new (ace.require("ace/mode/text").Mode)();
  const { TextHighlightRules } = ace.require("ace/mode/text_highlight_rules");
  mode.HighlightRules = class extends TextHighlightRules {
    $rules = {
      start: [{ token: "comment", regex: /\/\*/, next: "block" }, ...CALYX.map(([token, regex]) => ({ token, regex }))],
      block: [{ token: "comment", regex: /\*\//, next: "start" }, { defaultToken: "comment" }],
    };
  };
  mode.lineCommentStart = "//";
  return mode;
}

async function open(root, data, send) {
  root.innerHTML = `<div><span></span><button type="button" hidden>Undo all edits</button></div><div></div>`;
  const [title, undo, area] = [root.querySelector("span"), root.querySelector("button"), root.lastChild];
  title.textContent = data.label;
  area.style.height = `${data.height}px`;
  send(); // the server forgets an editor that has been off the screen
  await loaded(data.path);
  const editor = ace.edit(area, {
    value: drafts[data.key] ?? data.original,
    mode: data.language === "calyx" ? calyxMode() : `ace/mode/${data.language}`,
    useWorker: false,
    showPrintMargin: false,
    tabSize: 2,
    enableKeyboardAccessibility: true,
    textInputAriaLabel: data.label,
  });
  const remember = () => {
    undo.hidden = editor.getValue() === data.original;
    if (undo.hidden) delete drafts[data.key];
    else drafts[data.key] = editor.getValue();
  };
  undo.hidden = !(data.key in drafts);
  undo.onclick = () => (editor.setValue(data.original, -1), send());
  editor.on("change", remember);
  editor.on("blur", send);
  return editor;
}

export default function ({ data, parentElement, setStateValue }) {
  const root =
    parentElement.querySelector(".editor") ??
    parentElement.appendChild(Object.assign(document.createElement("div"), { className: "editor" }));
  root.send = () => {
    const text = drafts[data.key] ?? null;
    if (text !== (root.sent ?? null)) setStateValue("text", (root.sent = text));
  };
  root.opened ??= open(root, data, () => root.send());
  root.opened.then((editor) => {
    const [line, text] = data.fault ?? [];
    editor.session.setAnnotations(line ? [{ row: line - 1, type: "error", text }] : []);
    if (line && root.fault !== text) {
      editor.resize(true);
      editor.scrollToLine(line - 1, true);
      editor.gotoLine(line);
    }
    root.fault = text;
  });
}
