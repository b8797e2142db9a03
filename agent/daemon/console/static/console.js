// Keys and selection. Every page also works as plain links and forms.
"use strict";

const all = (selector) => [...document.querySelectorAll(selector)];
const rows = all("table.rows tbody tr");
const boxes = all("[data-count]");
const [selectAll] = all("[data-all]");
const [everything] = all("[data-everything]");
const [keysOn] = all("#keys-on");
const currentRow = () => document.activeElement.closest("table.rows tbody tr");

function showSelection() {
  const chosen = boxes.filter((box) => box.checked);
  selectAll.checked = chosen.length === boxes.length;
  selectAll.indeterminate = chosen.length > 0 && !selectAll.checked;
  if (everything && !selectAll.checked) everything.checked = false;
  const count = everything?.checked
    ? Number(everything.dataset.everything)
    : chosen.reduce((sum, box) => sum + Number(box.dataset.count), 0);
  let text = `${count.toLocaleString("en")} ${count === 1 ? "file" : "files"} selected`;
  if (!count) text = chosen.length ? "Every match selected" : "Select rows to label";
  document.querySelector(".chosen").value = text;
}

function focusRow(index) {
  rows[Math.max(0, Math.min(index, rows.length - 1))]?.querySelector("input, a")?.focus();
}

function label(button) {
  if (boxes.length && !boxes.some((box) => box.checked)) {
    const box = currentRow()?.querySelector("[data-count]");
    if (!box) return;
    box.checked = true;
  }
  if (currentRow()) sessionStorage.row = rows.indexOf(currentRow());
  button.click();
}

let rowBeforeTyping = null;

function press(key) {
  const target = all("[data-key]").find((element) => element.dataset.key === key);
  const index = rows.indexOf(currentRow());
  if (key === "j" || key === "k") focusRow(index + (key === "j" ? 1 : -1));
  else if (key === "x") currentRow()?.querySelector("[data-count]")?.click();
  else if (key === "o") currentRow()?.querySelector("a")?.click();
  else if (!target) return false;
  else if (target.name === "label") label(target);
  else if (target.matches("input:not([type=checkbox])")) {
    rowBeforeTyping = index;
    target.select();
  } else target.click();
  return true;
}

document.addEventListener("keydown", (event) => {
  const field = event.target.closest("input:not([type=checkbox]), select");
  if (!keysOn?.checked || event.ctrlKey || event.metaKey || event.altKey) return;
  if (document.querySelector("dialog[open]")) return;
  if (field) {
    if (event.key === "Escape" || (event.key === "Enter" && field.name === "note" && !event.isComposing)) {
      field.blur();
      if (rowBeforeTyping !== null && rowBeforeTyping >= 0) focusRow(rowBeforeTyping);
    }
  } else if (event.repeat && !"jk".includes(event.key)) {
    // A key that is held down must not label row after row.
  } else if (press(event.key)) event.preventDefault();
});

// A form is sent once, however often its button is pressed while the page waits.
let isSent = false;
document.addEventListener("submit", (event) => {
  if (event.target.method !== "post" || event.submitter?.formMethod === "dialog") return;
  if (isSent) event.preventDefault();
  isSent = true;
  setTimeout(() => (isSent = false), 5000);
});
addEventListener("pageshow", () => (isSent = false));

if (selectAll) {
  selectAll.form.addEventListener("change", (event) => {
    if (event.target === selectAll) boxes.forEach((box) => (box.checked = selectAll.checked));
    showSelection();
  });
  addEventListener("pageshow", showSelection);
}
if (keysOn) {
  keysOn.checked = localStorage.keys !== "off";
  keysOn.addEventListener("change", () => (localStorage.keys = keysOn.checked ? "on" : "off"));
  document.querySelector(".keys").addEventListener("click", () => keysOn.closest("dialog").showModal());
}
if (sessionStorage.row) {
  focusRow(Number(sessionStorage.row));
  delete sessionStorage.row;
}
