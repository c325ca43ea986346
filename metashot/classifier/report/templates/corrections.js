// The user's labels by path: kept in the browser between visits, and written as a list.
class Corrections {
  // `job` is what the command wrote into the page.
  constructor(job) {
    this.job = job;
    this.key = `metashot ${job.digest} ${location.pathname}`; // browsers give all local files one storage
    this.labels = new Map();
    this.downloads = 0;
    this.isKept = true;
    this.isDownloaded = false;
    this.read();
  }

  read() {
    try {
      const stored = JSON.parse(localStorage.getItem(this.key));
      if (stored && this.isKept) Object.assign(this, { labels: new Map(stored.labels), downloads: stored.downloads });
    } catch {
      this.isKept = false;
    }
  }

  write() {
    try {
      localStorage.setItem(this.key, JSON.stringify({ labels: [...this.labels], downloads: this.downloads }));
    } catch {
      this.isKept = false;
    }
  }

  // Takes pairs of a path and its label, or of a path and null. Returns the pairs that undo it.
  change(pairs) {
    this.read(); // another tab may have added some
    const before = pairs.map(([path]) => [path, this.labels.get(path) ?? null]);
    for (const [path, label] of pairs) {
      if (label === null) this.labels.delete(path);
      else this.labels.set(path, label);
    }
    this.isDownloaded = false;
    this.write();
    return before;
  }

  // Each download has a name of its own, since a browser would rename a second one and the command would miss it.
  get fileName() {
    const number = this.job.lists + this.downloads + (this.isDownloaded ? 0 : 1);
    return number === 1 ? "corrections.csv" : `corrections-${number}.csv`;
  }

  get command() {
    return `${this.job.command} --support=${this.fileName}`;
  }

  // The list has the earlier rounds too, so it takes their place.
  download() {
    const rows = Array.from(new Map([...this.job.rulings, ...this.labels]), (row) => `${row.map(cell).join(",")},yes\r\n`);
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob([`\ufeffpath,label,${this.job.column}\r\n`, ...rows], { type: "text/csv" }));
    link.download = this.fileName;
    link.click();
    if (!this.isDownloaded) this.downloads += 1;
    this.isDownloaded = true;
    this.write();
  }
}

// As `metashot.utils.text.cell`: a spreadsheet must not take a name for a formula.
function cell(text) {
  const isLive = /^'*([\t\r\n]|\s*[=+\-@])/.test(text.normalize("NFKC"));
  return `"${isLive ? "'" : ""}${text.replaceAll('"', '""')}"`;
}
