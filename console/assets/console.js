// Every page works without this. It keeps a live page current, and keeps a form from being sent twice, or with a stale question.
"use strict";

async function refresh() {
  const main = document.querySelector("main");
  const focusable = () => [...main.querySelectorAll("a, button, summary")];
  const typing = document.activeElement.matches("main input, main select");
  if (!document.hidden && !typing && getSelection().isCollapsed) {
    try {
      const response = await fetch(location.href, { redirect: "error", signal: AbortSignal.timeout(30000) });
      const next = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
      const focused = focusable().includes(document.activeElement) && document.activeElement;
      for (const open of main.querySelectorAll("details[open][id]")) next.querySelector("#" + open.id)?.setAttribute("open", "");
      main.replaceChildren(...next.childNodes);
      main.dataset.live = next.dataset.live ?? "";
      const same = (e) => e.textContent === focused.textContent && e.getAttribute("href") === focused.getAttribute("href");
      if (focused) (focusable().find(same) ?? main).focus({ preventScroll: true });
      document.getElementById("stale").hidden = true;
    } catch {
      document.getElementById("stale").hidden = false;
    }
  }
  schedule();
}

function schedule() {
  const seconds = Number(document.querySelector("main").dataset.live);
  if (seconds > 0) setTimeout(refresh, 1000 * seconds);
}

schedule();

addEventListener("submit", (event) => {
  if (event.target.ariaBusy) event.preventDefault();
  if (event.target.method === "post") event.target.ariaBusy = "true";
});

addEventListener("pageshow", () => {
  for (const form of document.forms) form.ariaBusy = null;
});

addEventListener("input", (event) => {
  const question = document.querySelector(`form[data-follows="${event.target.form?.getAttribute("id")}"]`);
  if (question) {
    question.querySelector("button").disabled = true;
    question.querySelector(".banner").hidden = false;
  }
});
