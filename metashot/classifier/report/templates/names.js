// Finds the class that typed text means.
const loosely = (name) =>
  name.normalize("NFKC").toLowerCase().replace(/(?<=[\p{L}\p{N}])[-_]+(?=[\p{L}\p{N}])/gu, " ").replace(/\s+/g, " ").trim();

const NO_CLASS = ["none", "none of the classes", "none of these", "no class", "nothing", "other", "n/a"];

function classMeant(typed, names) {
  const alike = names.filter((name) => loosely(name) === loosely(typed));
  return names.find((name) => name === typed) ?? (alike.length === 1 ? alike[0] : undefined);
}

// Levenshtein's distance.
function edits(first, second) {
  let row = Array.from({ length: second.length + 1 }, (_, place) => place);
  for (const letter of first) {
    const above = row;
    row = [above[0] + 1];
    for (let place = 0; place < second.length; place++) {
      row.push(Math.min(above[place] + Number(letter !== second[place]), above[place + 1] + 1, row[place] + 1));
    }
  }
  return row.at(-1);
}

// Those that it is a part of, has as a part, or may be a slip for, whole or in one word; the closest first.
function classesLike(typed, names) {
  const sought = loosely(typed);
  const words = (name) => loosely(name).split(" ").filter((word) => word.length > 3);
  const distance = (name) => Math.min(edits(sought, loosely(name)), ...words(name).map((word) => edits(sought, word) + 0.5));
  const slips = sought.length > 4 ? 2 : 1;
  return names
    .filter((name) => loosely(name).includes(sought) || ` ${sought} `.includes(` ${loosely(name)} `) || distance(name) <= slips)
    .sort((first, second) => distance(first) - distance(second));
}
