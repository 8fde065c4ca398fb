// Comforts only: every page and action works without this script, except that a sign-in link must then be pasted.
"use strict";

const root = document.documentElement;
if (localStorage.oncehookTheme) root.dataset.theme = localStorage.oncehookTheme;
const zone = encodeURIComponent(Intl.DateTimeFormat().resolvedOptions().timeZone);
document.cookie = `oncehook-zone=${zone}; path=/; max-age=31536000; samesite=lax`;

function signInFromLink() {
  const form = document.querySelector("[data-sign-in]");
  if (!form || !location.hash.includes(".")) return;
  form.elements.token.value = location.hash.slice(1);
  history.replaceState(null, "", location.pathname + location.search);
  form.submit();
}

function switchTheme() {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = localStorage.oncehookTheme = dark ? "light" : "dark";
}

async function copy(button) {
  const code = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  } catch {
    getSelection().selectAllChildren(code); // plain HTTP has no clipboard
  }
}

// Regions marked data-live are swapped for their fresh selves, keeping what the person has opened, scrolled or focused.
const served = new Map();

function swap(region, fresh) {
  const html = fresh.innerHTML;
  const focused = region.contains(document.activeElement) ? document.activeElement : null;
  const selecting = !getSelection().isCollapsed && region.contains(getSelection().anchorNode);
  if (html === served.get(region.id) || selecting || focused?.matches("input, select")) return;
  served.set(region.id, html);
  for (const details of region.querySelectorAll("details[id]")) {
    fresh.querySelector(`#${details.id}`)?.toggleAttribute("open", details.open);
  }
  const scrollers = () => [...region.querySelectorAll("pre, .scroll, .tabs")];
  const offsets = scrollers().map((each) => [each.scrollLeft, each.scrollTop]);
  const alike = () => [...region.querySelectorAll(focused.tagName)].filter((each) => each.href === focused.href);
  const place = focused && alike().indexOf(focused);
  region.replaceChildren(...fresh.childNodes);
  scrollers().forEach((each, n) => offsets[n] && each.scrollTo(...offsets[n]));
  if (focused) alike()[place]?.focus({ preventScroll: true });
}

let pressing = false; // a link that is swapped between press and release loses its click

async function refresh() {
  try {
    const response = await fetch(location.href);
    if (response.redirected) return location.reload(); // signed out
    if (!response.ok) throw new Error(response.statusText);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (pressing) return;
    for (const region of document.querySelectorAll("[data-live]")) swap(region, page.getElementById(region.id));
    document.body.dataset.refresh = page.body.dataset.refresh;
    document.getElementById("offline").hidden = true;
  } catch {
    document.getElementById("offline").hidden = false;
  }
}

async function keepFresh() {
  for (const region of document.querySelectorAll("[data-live]")) served.set(region.id, region.innerHTML);
  while (document.body.dataset.refresh) {
    await new Promise((resolve) => setTimeout(resolve, document.body.dataset.refresh * 1000));
    if (!document.hidden) await refresh();
  }
}

addEventListener("pointerdown", (event) => (pressing = event.button === 0));
for (const name of ["pointerup", "pointercancel", "blur"]) addEventListener(name, () => (pressing = false));
addEventListener("hashchange", signInFromLink);
addEventListener("DOMContentLoaded", () => {
  signInFromLink();
  keepFresh();
  // On a phone, these rows are wider than the screen.
  for (const each of document.querySelectorAll("[aria-current]")) {
    each.parentElement.scrollLeft = each.getBoundingClientRect().right + 40 - innerWidth;
  }
  if (location.hash === "#q") document.getElementById("q")?.focus();
});
addEventListener("click", ({ target }) => {
  if (target.closest("[data-theme-switch]")) switchTheme();
  if (target.closest("[data-copy]")) copy(target.closest("[data-copy]"));
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input, select")) return;
  event.preventDefault();
  const box = document.getElementById("q");
  if (box) box.focus();
  else document.querySelector("[data-search]")?.click();
});
