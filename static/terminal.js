// The output of running commands. It is only ever set as text, so nothing in it can act.

const MOST_SHOWN = 100_000;
const outputs = new Map();

export function printed({ attempt, offset, text }) {
  // After a lost connection, the output starts again from its first character.
  outputs.set(attempt, ((offset ? (outputs.get(attempt) ?? "") : "") + text).slice(-MOST_SHOWN));
  paint();
}

export function paint() {
  for (const terminal of document.querySelectorAll("[data-output-of]")) {
    const text = outputs.get(terminal.dataset.outputOf) ?? "";
    const shown = terminal.textContent;
    // Appending keeps a selection.
    if (text.startsWith(shown)) terminal.append(text.slice(shown.length));
    else terminal.textContent = text;
  }
}
