// The server has the chat. This page draws a snapshot of it, and then each event that follows.
// Text goes in only as text nodes, so nothing that a model or a user writes can become markup.

const $ = (selector) => document.querySelector(selector);

if (!/^#[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/.test(location.hash)) {
  history.replaceState(null, "", `#${crypto.randomUUID()}`);
}
const chat = `/chats/${location.hash.slice(1)}`;

const inputs = new Map(); // The user's messages, by client id.
const unfinished = new Map(); // Messages that are streaming and calls that are running, by item id.
const approvals = new Map(); // By request id.
let runningTurn, source, reconnection;
let draftId = crypto.randomUUID();

// Drawing

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

// Steers that the model has yet to see stay at the end.
function addRow(className, ...children) {
  const row = element("div", className, ...children);
  return $("#log").insertBefore(row, row.matches(".pending") ? null : $(".pending"));
}

function drop(rows, id) {
  rows.get(id)?.remove();
  rows.delete(id);
}

function showInput({ content, client_id }, state) {
  drop(inputs, client_id);
  inputs.set(client_id, addRow(`user ${state}`, ...content.map((part) => part.text)));
}

function showItem(item, isFinished) {
  if (item.type === "UserMessage") return showInput(item, "delivered");
  if (item.type !== "AgentMessage" && item.type !== "ToolCall") return;
  const row = unfinished.get(item.id) ?? addRow(item.type === "ToolCall" ? "call" : "agent");
  row.textContent = item.text ?? `${item.tool} · ${item.status ?? "waiting"}`;
  row.classList.toggle("partial", item.partial === true);
  if (isFinished) unfinished.delete(item.id);
  else unfinished.set(item.id, row);
}

function showApproval({ approval_id, tool, arguments: values }) {
  if (approvals.has(approval_id)) return; // A recovered turn asks again.
  const button = (label, approve) =>
    Object.assign(element("button", approve ? "primary" : "", label), {
      // The second half of a double click could land on the next question.
      onclick: (click) => click.detail < 2 && post("answer", { request_id: approval_id, approve }),
    });
  const question = element("strong", "", `Run ${tool}?`);
  const details = element("pre", "", JSON.stringify(values, null, 2));
  const buttons = [button("Approve", true), button("Deny", false)];
  approvals.set(approval_id, addRow("approval", question, details, ...buttons));
}

function showEnding({ error, undelivered = [] }, wasStopped) {
  for (const input of undelivered) showInput(input, "undelivered");
  if (error) addRow("note error", error.message);
  if (wasStopped) addRow("note", "Stopped");
  setRunning(undefined);
}

function setRunning(turnId) {
  runningTurn = turnId;
  $("#stop").disabled = !turnId;
  $("#send").textContent = turnId ? "Steer" : "Send";
}

// Listening. A field that has its default value, such as an empty list, is left out of the JSON.

function onSnapshot({ turns, partial_text }) {
  $("#status").textContent = "Connected";
  $("#log").replaceChildren();
  for (const rows of [inputs, unfinished, approvals]) rows.clear();
  setRunning(undefined);
  for (const turn of turns) {
    for (const item of turn.items ?? []) showItem(item, item.type !== "ToolCall" || item.status);
    for (const input of turn.pending ?? []) showInput(input, "pending");
    if (turn.status) showEnding(turn, turn.status === "interrupted");
    else setRunning(turn.id);
  }
  for (const [id, text] of Object.entries(partial_text)) {
    showItem({ type: "AgentMessage", id, text }, false);
  }
}

const onEvent = {
  task_started: (event) => setRunning(event.turn_id),
  task_complete: (event) => showEnding(event, false),
  turn_aborted: (event) => showEnding(event, true),
  item_started: (event) => showItem(event.item, false),
  item_completed: (event) => showItem(event.item, true),
  agent_message_content_delta: (event) => unfinished.get(event.item_id).append(event.delta),
  stream_error: (event) => event.dropped_item_ids?.forEach((id) => drop(unfinished, id)),
  tool_approval_request: showApproval,
  request_answered: (event) => drop(approvals, event.request_id),
  request_withdrawn: (event) => drop(approvals, event.request_id),
};

function connect() {
  clearTimeout(reconnection);
  source?.close();
  if (document.hidden) return; // A browser allows only six connections to a server, for all tabs.
  source = new EventSource(`${chat}/events`);
  source.addEventListener("snapshot", ({ data }) => onSnapshot(JSON.parse(data)));
  source.onmessage = ({ data }) => {
    const event = JSON.parse(data);
    onEvent[event.type](event);
  };
  source.onerror = () => {
    $("#status").textContent = "Reconnecting…";
    reconnection = setTimeout(connect, 500); // Left to itself, it would give up after a 503.
  };
}

// Acting

async function post(action, body) {
  try {
    const response = await fetch(`${chat}/${action}`, { method: "POST", body: JSON.stringify(body) });
    $("#problem").textContent = await response.text();
    return response.ok;
  } catch {
    $("#problem").textContent = "The server did not answer. Try again.";
    return false;
  }
}

// A message stays in the box, under one id, until it is saved. So a second try cannot double it.
$("form").onsubmit = async (event) => {
  event.preventDefault();
  const [box, client_id] = [$("#message"), draftId];
  const text = box.value;
  box.readOnly = true;
  if ((await post("say", { text, client_id })) && client_id === draftId) {
    if (!inputs.has(client_id)) showInput({ content: [{ text }], client_id }, "pending");
    [box.value, draftId] = ["", crypto.randomUUID()];
  }
  box.readOnly = false;
};
$("#message").oninput = () => (draftId = crypto.randomUUID());
$("#stop").onclick = () => post("stop", { turn_id: runningTurn });
window.onhashchange = () => location.reload();
document.onvisibilitychange = connect;
connect();
