// Every page works without this file. It adds the theme switch, keys, and
// live figures.
"use strict";

const root = document.documentElement;
if (localStorage.bezoarTheme) root.dataset.theme = localStorage.bezoarTheme;

function switchTheme() {
  const dark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = localStorage.bezoarTheme = dark ? "light" : "dark";
}

function moveRow(step) {
  const links = [...document.querySelectorAll("a[data-row]")];
  const row = document.activeElement.closest("tr");
  const at = links.findIndex((a) => a.closest("tr") === row);
  links[Math.max(0, Math.min(links.length - 1, at + step))]?.focus();
}

// No key changes anything: the most that one does is to follow a link.
function onKey(e) {
  if (e.ctrlKey || e.metaKey || e.altKey || e.target.matches("input:not([type=checkbox]), textarea, select")) return;
  if (e.key === "j" || e.key === "k") moveRow(e.key === "j" ? 1 : -1);
  else if (e.key === "x") e.target.closest("tr")?.querySelector("input[type=checkbox]")?.click();
  else if (e.key === "t") switchTheme();
  else if (e.key === "/") document.querySelector("input[name=key]")?.focus();
  else document.querySelector(`a[data-key="${CSS.escape(e.key)}"]`)?.click();
  if (e.key === "/") e.preventDefault();
}

// Rows must not move under somebody who is about to press a button in one.
function inUse(region) {
  return region.querySelector("tbody:hover, form:hover, :is(a, button):focus") || !getSelection().isCollapsed;
}

// refresh replaces the page's live region, and reloads if that has become another.
async function refresh() {
  const old = document.querySelector("[data-live]");
  const stale = document.getElementById("stale");
  try {
    if (document.hidden) return;
    const reply = await fetch(location.href, { signal: AbortSignal.timeout(10000) });
    stale.hidden = reply.ok;
    if (!reply.ok) return;
    const fresh = new DOMParser().parseFromString(await reply.text(), "text/html").querySelector("[data-live]");
    if (fresh?.id !== old.id) return location.reload();
    if (inUse(old)) return;
    for (const open of old.querySelectorAll("details[open]")) {
      fresh.querySelector(`#${CSS.escape(open.id)}`)?.setAttribute("open", "");
    }
    const focused = old.querySelector("details:focus-within");
    old.replaceWith(fresh);
    if (focused) document.getElementById(focused.id)?.firstElementChild.focus({ preventScroll: true });
  } catch {
    stale.hidden = false;
  } finally {
    setTimeout(refresh, old.dataset.live);
  }
}

addEventListener("DOMContentLoaded", () => {
  addEventListener("keydown", onKey);
  const theme = document.getElementById("theme");
  theme.hidden = false;
  theme.addEventListener("click", switchTheme);
  const live = document.querySelector("[data-live]");
  if (live) setTimeout(refresh, live.dataset.live);
});
