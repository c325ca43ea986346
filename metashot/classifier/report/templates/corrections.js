// The user's labels by the photo's content: kept in the browser until a rerun has taken them, and written as a list.
const WITHDRAWN = ""; // the label that takes back an earlier round's ruling
const MOST_UNDOABLE = 50;

class Corrections {
  // `job` is what the command wrote into the page. `paths` has the path of each photo on it, by its content.
  constructor(job, paths) {
    this.job = job;
    this.paths = paths;
    this.key = `metashot corrections ${location.pathname}`; // browsers give all local files one storage
    this.kept = new Map(); // for each content: its path, its label, and the support that it was labelled for
    this.saved = null; // the name of the last download
    this.history = []; // for each change, the pairs that undo it
    this.ruled = new Set(job.rulings.map(([content]) => content));
    this.isKept = true;
    this.read();
    const taken = [...this.labels].filter(([content, label]) =>
      label === WITHDRAWN ? !this.ruled.has(content) : job.settled[content] === label,
    );
    for (const [content] of taken) this.kept.delete(content);
    if (taken.length || this.historyOf !== job.support) this.history = [];
    this.write();
  }

  read() {
    try {
      const stored = JSON.parse(localStorage.getItem(this.key));
      if (stored && this.isKept) Object.assign(this, { history: [], ...stored, kept: new Map(stored.kept) });
    } catch {
      this.isKept = false;
    }
    this.select();
  }

  write() {
    try {
      const { saved, history } = this;
      localStorage.setItem(this.key, JSON.stringify({ kept: [...this.kept], saved, history, historyOf: this.job.support }));
    } catch {
      this.isKept = false;
    }
    this.select();
  }

  // A page at the same place may be of another classifier, whose corrections wait for its return.
  select() {
    const own = [...this.kept].filter(([content, { support }]) => support === this.job.support || this.paths.has(content));
    this.labels = new Map(own.map(([content, { label }]) => [content, label]));
  }

  // Takes pairs of a content and its label, or of a content and null.
  apply(pairs) {
    for (const [content, label] of pairs) {
      const path = this.paths.get(content) ?? this.kept.get(content)?.path;
      if (label === null) this.kept.delete(content);
      else if (path) this.kept.set(content, { path, label, support: this.job.support });
    }
    this.write();
  }

  change(pairs) {
    this.read(); // another tab may have added some
    const before = pairs.map(([content]) => [content, this.labels.get(content) ?? null]);
    this.history = [...this.history, before].slice(-MOST_UNDOABLE);
    this.apply(pairs);
  }

  // Takes back the last change, and returns the contents that it touched.
  undo() {
    this.read();
    const pairs = this.history.pop() ?? [];
    this.apply(pairs);
    return pairs.map(([content]) => content);
  }

  // It has the earlier rounds too, so it takes their place.
  get rows() {
    const rows = new Map(this.job.rulings.map(([content, path, label]) => [content, [path, label]]));
    for (const [content, label] of this.labels) {
      if (label === WITHDRAWN) rows.delete(content);
      else rows.set(content, [this.paths.get(content) ?? this.kept.get(content).path, label]);
    }
    return rows;
  }

  get list() {
    const digest = (content) => (/^[0-9a-f]{64}$/.test(content) ? content : "");
    const lines = Array.from(this.rows, ([content, row]) => `${row.map(cell).join(",")},yes,${digest(content)}\r\n`);
    return `\ufeffpath,label,${this.job.columns.join(",")}\r\n${lines.join("")}`;
  }

  // A browser renames a download whose name is taken. Here a file of that name has the same rows, so the command holds.
  get fileName() {
    return `corrections-${this.job.lists + 1}-${checksum(this.list)}.csv`;
  }

  get isDownloaded() {
    return this.saved === this.fileName || !this.rows.size;
  }

  get command() {
    return this.rows.size ? `${this.job.command} --support=${this.fileName}` : this.job.command;
  }

  download() {
    this.read();
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob([this.list], { type: "text/csv" }));
    link.download = this.saved = this.fileName;
    link.click();
    this.write();
  }
}

// FNV-1a. The browser's own digests cannot be had without waiting.
function checksum(text) {
  let sum = 0x811c9dc5;
  for (const byte of new TextEncoder().encode(text)) sum = Math.imul(sum ^ byte, 0x01000193);
  return (sum >>> 0).toString(16).padStart(8, "0");
}

// As `metashot.utils.text.cell`: a spreadsheet must not take a name for a formula.
function cell(text) {
  const isLive = /^'*([\t\r\n]|\s*[=+\-@])/.test(text.normalize("NFKC"));
  return `"${isLive ? "'" : ""}${text.replaceAll('"', '""')}"`;
}
