const DECISION_PREFIX = "bdsweep-decision-";

// Decisions in localStorage, with one key for each image id. Tabs therefore never overwrite each
// other's images, and a later check finds the decisions whatever its row order.
class DecisionStore {
  #review;
  #fallback = new Map(); // the values that localStorage refused

  constructor(review) {
    this.#review = review;
  }

  get isPersistent() {
    return this.#fallback.size === 0;
  }

  setDecision(row, decision) {
    this.#write(getDecisionKey(row), { datasetId: this.#review.datasetId, row, decision });
  }

  // Return the rows of the CSV file with their decisions: this check's rows, and then those that
  // were decided on another check's page and that no other page has saved.
  listEntries() {
    const { rows, datasetId, key: pageKey } = this.#review;
    const listedKeys = new Set(rows.map(getDecisionKey));
    const unlistedRows = [...new Set([...withStorage(Object.keys) ?? [], ...this.#fallback.keys()])]
      .filter((key) => key.startsWith(DECISION_PREFIX) && !listedKeys.has(key))
      .sort()
      .map((key) => this.#read(key))
      .filter((record) => record?.datasetId === datasetId && (record.savedBy ?? pageKey) === pageKey)
      .filter((record) => this.#isValid(record.decision))
      .map((record) => record.row);
    const saved = this.getLastSave().decisions;
    return [...rows, ...unlistedRows].map((row) => {
      const stored = this.#read(getDecisionKey(row))?.decision;
      const decision = this.#isValid(stored) ? stored : "";
      return { row, decision, isUnsaved: decision !== (saved[getImageId(row)] ?? "") };
    }).filter((entry, i) => i < rows.length || entry.decision || entry.isUnsaved);
  }

  getLastSave() {
    return this.#read(`bdsweep-save-${this.#review.datasetId}`) ?? { fileName: "", time: 0, decisions: {} };
  }

  recordSave(entries, fileName, time) {
    const { datasetId, key: savedBy } = this.#review;
    const decisions = {};
    for (const { row, decision } of entries.filter((entry) => entry.decision)) {
      decisions[getImageId(row)] = decision;
      this.#write(getDecisionKey(row), { datasetId, row, decision, savedBy });
    }
    this.#write(`bdsweep-save-${datasetId}`, { fileName, time, decisions });
  }

  // A 0.2.0 page stored one array by row index, under the hash of its CSV file.
  importLegacyDecisions() {
    for (const { key, rows } of [this.#review.legacy, this.#review].filter(Boolean)) {
      const decisions = this.#read(`bdsweep-review-${key}`) ?? [];
      rows.forEach((row, i) => {
        if (row && decisions[i] && !this.#read(getDecisionKey(row))) this.setDecision(row, decisions[i]);
      });
    }
  }

  // `data correct` rejects the whole file if a decision names a class that no longer exists.
  #isValid(decision) {
    if (typeof decision !== "string") return false;
    const label = getDecidedLabel(decision);
    return label === undefined || splitLabel(this.#review, label).every((name) => this.#review.classes.includes(name));
  }

  #read(key) {
    return this.#fallback.get(key) ?? withStorage((storage) => JSON.parse(storage.getItem(key)));
  }

  #write(key, value) {
    this.#fallback.set(key, value);
    withStorage((storage) => {
      storage.setItem(key, JSON.stringify(value));
      this.#fallback.delete(key);
    });
  }
}

const getImageId = (row) => row.at(-1);
const getDecisionKey = (row) => DECISION_PREFIX + getImageId(row);

// Return undefined if localStorage is blocked or full, or if the value is not JSON.
function withStorage(operation) {
  try {
    return operation(localStorage);
  } catch (error) {
    if (!(error instanceof DOMException || error instanceof SyntaxError)) throw error;
  }
}

