"use strict";

// Return the classes that a label names. `review.emptyLabel` is null unless the data is multi-label.
function splitLabel(review, label) {
  if (review.emptyLabel === null) return [label];
  return label === "" || label === review.emptyLabel ? [] : label.split(review.separator);
}

// Return the label of a `relabel` decision, or undefined for any other decision.
const getDecidedLabel = (decision) => decision.match(/^relabel (.*)$/s)?.[1];

// Selects the one class of a multiclass image, with a drop-down list.
class ClassList {
  constructor(review, select) {
    this.classes = review.classes;
    this.select = select;
    for (const name of this.classes) select.add(new Option(name));
  }

  get label() {
    return this.classes[this.select.selectedIndex];
  }

  set label(label) {
    this.select.selectedIndex = this.classes.indexOf(label);
  }

  focus() {
    this.select.focus();
  }

  // Letters find a class in the list, and decide nothing.
  handleKey(event) {
    return event.target === this.select;
  }
}

// Selects the classes of a multi-label image, with a checkbox for each.
class ClassCheckboxes {
  constructor(review, container) {
    this.review = review;
    this.checkboxes = review.classes.map((name, index) => {
      const createElement = (tag, properties) => Object.assign(document.createElement(tag), properties);
      const checkbox = createElement("input", { type: "checkbox" });
      const hint = index < 9 ? [createElement("kbd", { textContent: index + 1 })] : [];
      container.appendChild(createElement("label")).append(checkbox, ...hint, createElement("bdi", { textContent: name }));
      return checkbox;
    });
  }

  get label() {
    const { classes, separator, emptyLabel } = this.review;
    return classes.filter((_, index) => this.checkboxes[index].checked).join(separator) || emptyLabel;
  }

  set label(label) {
    const names = splitLabel(this.review, label);
    this.checkboxes.forEach((checkbox, index) => { checkbox.checked = names.includes(this.review.classes[index]); });
  }

  focus() {
    this.checkboxes[0].focus();
  }

  // A digit toggles its class. Among the checkboxes, the arrow keys move the focus.
  handleKey(event) {
    const focusedIndex = this.checkboxes.indexOf(event.target);
    if (/^[1-9]$/.test(event.key)) {
      this.checkboxes[event.key - 1]?.focus();
      this.checkboxes[event.key - 1]?.click();
    } else if (focusedIndex >= 0 && event.key.startsWith("Arrow")) {
      this.checkboxes[focusedIndex + (/Right|Down/.test(event.key) ? 1 : -1)]?.focus();
    } else return false;
    event.preventDefault();
    return true;
  }
}
