"use strict";

const [log, form, line, send] = ["log", "form", "line", "send"].map((id) => document.getElementById(id));
const maxShown = 2000;

function show(text) {
  const following = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
  const p = document.createElement("p");
  p.textContent = text; // never innerHTML: what people type stays text
  p.classList.toggle("notice", text.startsWith("* "));
  log.append(p);
  if (log.childElementCount > maxShown) log.firstElementChild.remove();
  if (following) log.scrollTop = log.scrollHeight;
}

const socket = new WebSocket(new URL("ws", location.href).href.replace(/^http/, "ws"));
socket.onopen = () => {
  line.disabled = send.disabled = false;
  line.focus();
};
socket.onmessage = (event) => show(event.data);
socket.onclose = (event) => {
  line.disabled = send.disabled = true;
  show(`* Disconnected (${event.reason || event.code}). Reload to join again.`);
};

form.onsubmit = (event) => {
  event.preventDefault();
  socket.send(line.value);
  line.value = "";
  line.focus();
};
