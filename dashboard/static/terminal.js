// Turns a job's output into lines, as a terminal would: progress bars overwrite themselves and colours are kept.
// Other escape sequences are dropped. What it holds is bounded.

const MAX_LINES = 3000;
const MAX_COLUMNS = 2000; // a longer line is wrapped
const MAX_CHARS = 500_000;
const MAX_ESCAPE_CHARS = 256;
// biome-ignore-start lint/suspicious/noControlCharactersInRegex: escape sequences are made of them
const TOKEN =
  /\x1b\[([0-?]*)[ -/]*([@-~])|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[ -/]*[0-~]|([^\x00-\x08\x0a-\x1f\x7f-\x9f]+)|./gs;
const UNFINISHED = /\x1b(?:\[[0-?]*[ -/]*|\][^\x07\x1b\n]*\x1b?|[ -/]*)$/;
// biome-ignore-end lint/suspicious/noControlCharactersInRegex: escape sequences are made of them
const REORDERING = /[\u2028-\u202e\u2066-\u2069]/g;
const COLOURS = ["black", "red", "green", "yellow", "blue", "magenta", "cyan", "white"];

// The part of `spans` ([text, classes] each) between two columns.
function slice(spans, from, to = Infinity) {
  let start = 0;
  return spans.flatMap(([text, classes]) => {
    const kept = text.slice(Math.max(0, from - start), Math.max(0, to - start));
    start += text.length;
    return kept ? [[kept, classes]] : [];
  });
}

export class Terminal {
  lines = [{ key: 0, spans: [], length: 0 }]; // a line that changes is replaced, never edited
  dropped = false;
  #row = 0;
  #column = 0;
  #colour = "";
  #bold = false;
  #pending = "";
  #decoder = new TextDecoder();

  write(bytes) {
    const text = this.#pending + this.#decoder.decode(bytes, { stream: true });
    this.#pending = text.slice(-MAX_ESCAPE_CHARS).match(UNFINISHED)?.[0] ?? "";
    for (const [token, figures, command, plain] of text.slice(0, text.length - this.#pending.length).matchAll(TOKEN)) {
      if (plain) this.#print(plain.replace(REORDERING, "\ufffd"));
      else if (command) this.#obey(command, figures.split(";").map(Number));
      else if (token === "\n") this.#newLine();
      else if (token === "\r") this.#column = 0;
      else if (token === "\b") this.#column = Math.max(0, this.#column - 1);
    }
    this.#trim();
  }

  // Clears the screen. `dropped` says that what comes next is not the output's beginning.
  startOver(dropped) {
    this.lines = [{ key: this.lines.at(-1).key + 1, spans: [], length: 0 }];
    [this.dropped, this.#row, this.#column, this.#colour, this.#bold] = [dropped, 0, 0, "", false];
    [this.#pending, this.#decoder] = ["", new TextDecoder()];
  }

  #set(spans, length) {
    this.lines[this.#row] = { key: this.lines[this.#row].key, spans, length };
  }

  #print(text) {
    const classes = `${this.#colour}${this.#bold ? " bold" : ""}`;
    for (let done = 0; done < text.length; ) {
      if (this.#column >= MAX_COLUMNS) this.#newLine();
      const { spans, length } = this.lines[this.#row];
      const piece = text.slice(done, done + MAX_COLUMNS - this.#column);
      const before = this.#column === length ? spans : slice(spans, 0, this.#column);
      const gap = " ".repeat(Math.max(0, this.#column - length));
      this.#column += piece.length;
      const after = this.#column < length ? slice(spans, this.#column) : [];
      this.#set([...before, [gap + piece, classes], ...after], Math.max(length, this.#column));
      done += piece.length;
    }
  }

  #newLine() {
    this.#column = 0;
    if (++this.#row === this.lines.length) this.lines.push({ key: this.lines.at(-1).key + 1, spans: [], length: 0 });
  }

  #obey(command, figures) {
    const { spans, length } = this.lines[this.#row];
    const [first] = figures;
    if (command === "m") this.#style(figures);
    else if (command === "A") this.#row = Math.max(0, this.#row - (first || 1));
    else if (command === "G") this.#column = Math.min(MAX_COLUMNS, (first || 1) - 1);
    else if (command === "K" && first === 2) this.#set([], 0);
    else if (command === "K" && !first) this.#set(slice(spans, 0, this.#column), Math.min(length, this.#column));
  }

  #style(figures) {
    for (let i = 0; i < figures.length; i++) {
      const code = figures[i];
      if (code === 0 || code === 39 || code === 38) this.#colour = "";
      if (code === 0 || code === 1 || code === 22) this.#bold = code === 1;
      if ((code >= 30 && code <= 37) || (code >= 90 && code <= 97)) this.#colour = COLOURS[code % 10];
      if (code === 38 || code === 48) i += figures[i + 1] === 5 ? 2 : 4; // a colour by number, which is left plain
    }
  }

  #trim() {
    let kept = 0;
    for (let chars = 0; kept < Math.min(MAX_LINES, this.lines.length) && chars < MAX_CHARS; kept++) {
      chars += this.lines.at(-1 - kept).length;
    }
    const extra = this.lines.splice(0, this.lines.length - kept).length;
    this.#row = Math.max(0, this.#row - extra);
    this.dropped ||= extra > 0;
  }
}
