import { h } from "../dom.js";
import { empty } from "../parts.js";

const TITLES = { 403: "Not allowed", 404: "Not found", 410: "No longer kept", 422: "Not understood" };

export function failure(error) {
  const element = empty(TITLES[error.status] ?? "This cannot be shown now", error.message);
  element.role = "alert";
  return element;
}

export function tokenForm(refused, use) {
  // The field has no name, so no submission of the form could put it in a URL.
  const field = h("input", {
    type: "password",
    "aria-label": "Token",
    placeholder: "Token",
    autocomplete: "off",
    required: "",
    pattern: "\\s*[!-~]+\\s*",
    title: "A token has no spaces or accented letters.",
  });
  const form = h("form", field, h("button", "Open"));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    use(field.value.trim());
  });
  return h(
    "section.card.gate",
    h("h1", "This service needs a token"),
    h("p.soft", "Read access is enough. The token is kept in this tab until you close it."),
    // The rest of the service's answer is advice for a program.
    refused && h("p.note", { role: "alert" }, refused.split(/(?<=\.) /)[0]),
    form,
    h(
      "small",
      "Ask whoever runs the service for one. They make it with ",
      h("code", "podstow token create NAME --access read --cluster CLUSTER"),
    ),
  );
}
