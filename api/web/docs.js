// The OpenAPI document as a page.
import { flatten, h } from "./dom.js";

const BOUNDS = {
  default: "default",
  minimum: "at least",
  maximum: "at most",
  maxLength: "length up to",
  pattern: "matching",
};

function inline(text = "") {
  return text.split(/(`[^`]+`|\*\*[^*]+\*\*)/).map((part) => {
    if (part.startsWith("`")) return h("code", part.slice(1, -1));
    return part.startsWith("**") ? h("b", part.slice(2, -2)) : part;
  });
}

const prose = (text) => text?.split("\n\n").map((paragraph) => h("p", inline(paragraph)));
const joined = (parts, between) => parts.map((part, index) => [index > 0 && between, part]);
const fold = (id, title, ...body) => h("details", { id }, h("summary", title), h("div.stack", body));

function table(headings, rows) {
  const head = h("thead", h("tr", headings.map((text) => h("th", text))));
  const body = h("tbody", rows.map((cells) => h("tr", cells.map((cell) => h("td", [cell])))));
  return rows.length > 0 && h("div.scroll", h("table", head, body));
}

function typeOf(schema) {
  if (schema.$ref) {
    const name = schema.$ref.split("/").pop();
    return h("a", { href: `#${name}` }, name);
  }
  const options = schema.anyOf ?? schema.oneOf;
  const values = schema.enum ?? ("const" in schema && [schema.const]);
  let kind = schema.type ?? "any";
  if (options) kind = joined(options.map(typeOf), " or ");
  else if (values) kind = joined(values.map((value) => h("code", JSON.stringify(value))), " or ");
  else if (schema.items) kind = ["list of ", typeOf(schema.items)];
  else if (schema.properties) kind = schema.title ?? kind;
  else if (schema.additionalProperties instanceof Object) kind = ["map of ", typeOf(schema.additionalProperties)];
  const bounds = Object.entries(BOUNDS).filter(([key]) => (schema[key] ?? null) !== null);
  return [kind, bounds.map(([key, words]) => h("small", `, ${words} ${JSON.stringify(schema[key])}`))];
}

const named = (name, ...notes) => [h("code", name), flatten(notes).map((note) => h("small", ` ${note}`))];

function fields(schema) {
  const rows = Object.entries(schema.properties ?? {}).map(([name, field]) => [
    named(name, !schema.required?.includes(name) && "optional"),
    typeOf(field),
    inline(field.description),
  ]);
  return [prose(schema.description), table(["Field", "Type", "Meaning"], rows) || h("p", typeOf(schema))];
}

/** The shapes that are written out inside a body's schema, each once. */
function shapesIn(schema) {
  const inner = [...(schema.anyOf ?? []), ...Object.values(schema.properties ?? {}), schema.items ?? []].flat();
  const all = [...(schema.title && schema.properties ? [schema] : []), ...inner.flatMap(shapesIn)];
  return [...new Map(all.map((shape) => [shape.title, shape])).values()];
}

function body({ description, content }) {
  const kinds = Object.entries(content).map(([type, { schema, example }]) => [
    h("p", h("code", type), ": ", typeOf(schema)),
    shapesIn(schema).map((shape) => [h("h3", shape.title), fields(shape)]),
    example && h("pre", h("code", typeof example === "string" ? example : JSON.stringify(example, null, 2))),
  ]);
  return [h("h3", "Body"), prose(description), kinds];
}

function route({ method, path, ...operation }) {
  const parameters = (operation.parameters ?? []).map((each) => [
    named(each.name, `in the ${each.in}`, each.required && "(required)"),
    typeOf(each.schema),
    inline(each.description),
  ]);
  const replies = Object.entries(operation.responses).map(([status, { description, content = {} }]) => [
    status,
    joined(Object.values(content).map(({ schema }) => typeOf(schema)), " or "),
    inline(description),
  ]);
  return fold(
    operation.operationId,
    [h("code", `${method.toUpperCase()} ${path}`), " ", h("span.soft", operation.summary)],
    prose(operation.description),
    table(["Parameter", "Type", "Meaning"], parameters),
    operation.requestBody && body(operation.requestBody),
    table(["Status", "Reply", "Meaning"], replies),
  );
}

function reference({ info, paths, components }) {
  const operations = Object.entries(paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, operation]) => ({ method, path, ...operation })),
  );
  const groups = Object.entries(Object.groupBy(operations, (each) => each.tags?.[0] ?? "Other"));
  const shapes = Object.entries(components.schemas).map(([name, each]) => fold(name, h("code", name), fields(each)));
  return [
    h("h1", `${info.title} API ${info.version}`),
    prose(info.description),
    prose(`Send a token as \`Authorization: Bearer TOKEN\`. ${components.securitySchemes.token.description}`),
    groups.map(([tag, members]) => h("section.card", h("h2", tag), members.map(route))),
    h("section.card", h("h2", "Shapes"), shapes),
  ];
}

function reveal() {
  const target = document.getElementById(location.hash.slice(1));
  target?.setAttribute("open", "");
  target?.scrollIntoView();
}

const main = document.querySelector("main");
try {
  const response = await fetch("openapi.json");
  if (!response.ok) throw new Error(`the service answered with status ${response.status}`);
  main.replaceChildren(...flatten(reference(await response.json())));
} catch (error) {
  main.replaceChildren(h("p.warn", `Cannot show openapi.json: ${error.message}`));
}
addEventListener("hashchange", reveal);
reveal();
