// The pieces that several views are made of.

import { addressOf, addressWith } from "./address.js";
import { h } from "./dom.js";
import { amount, byImportance, percent, resourceTitle } from "./format.js";


export const card = (title, aside, ...body) =>
  h("section.card", h("div.row.apart", h("h2", title), aside), body);

export const empty = (title, ...words) => h("div.card.empty", h("h2", title), h("p", words));
export const tag = (text, warns = false) => h(warns ? "span.tag.warn" : "span.tag", text);

export const explainLink = (cluster, kind, name, at) =>
  h("a", { href: addressOf(cluster, kind, { name, at }) }, name);

/** Each is [title, figure, remark, whether it needs attention]. */
export function tiles(...figures) {
  const tile = ([title, figure, remark, warns]) =>
    h("div", h("dt", title), h("dd", h(warns ? "b.warn" : "b", figure), h("small", remark)));
  return h("dl.tiles", figures.filter(Boolean).map(tile));
}

/** Each is [title, value]. One without a value is left out. */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => value || value === 0);
  return h(
    "dl.facts",
    known.map(([title, value]) => [h("dt", title), h("dd", value)]),
  );
}

/** A column is a title, or [title, class]. On a phone, a row of many columns is stacked under its titles. */
export function table(columns, rows) {
  const heads = columns.map((column) => [column].flat());
  const titles = heads.map(([title]) => title);
  // A phone has room for three columns, of which two may be words.
  const crowded = titles.filter(Boolean).length > 3 || heads.filter(([, kind]) => !kind).length > 2;
  const stacks = crowded && titles.every((title) => typeof title === "string");
  const cell = (name) => (value, i) =>
    h(`${name}.${heads[i][1] ?? ""}`, { "data-title": stacks && i > 0 && (titles[i] || null) }, value);
  const head = h("thead", h("tr", titles.map(cell("th"))));
  const body = rows.map((row) => h("tr", row.map(cell("td"))));
  return h("div.scroll", h(stacks ? "table.stacks" : "table", head, h("tbody", body)));
}

/** How much of each resource is requested. `amountsOf` gives [requested, allocatable]. */
export function fullnessMeters(resources, amountsOf) {
  const line = (resource) => {
    const [used, whole] = amountsOf(resource);
    const figures = [h("small", amount(resource, used, whole), "\u2002"), h("b", percent(used / whole))];
    const words = h("div.row.apart", resourceTitle(resource), h("span", figures));
    return whole > 0 && h("li", words, meter([used / whole, "main"]));
  };
  return h("ul.meters", byImportance(resources).map(line));
}

/** Each part is [share of the whole, colour]. The figures stand beside it, so it is only a picture. */
export function meter(...parts) {
  const bar = ([share, colour]) => h(`i.${colour}`, { style: { width: `${Math.min(share, 1) * 100}%` } });
  return h("div.meter", { "aria-hidden": "true" }, parts.filter(([share]) => share > 0).map(bar));
}

/** Each is [colour, words, figure]. */
export function legend(entries) {
  const entry = ([colour, words, figure]) => h("li", h(`i.${colour}`), words, figure && h("b", figure));
  return h("ul.legend", entries.filter(Boolean).map(entry));
}

/** The option that the address names, or else the first. An option is [value, title]. */
export function chosen(place, parameter, options) {
  return (options.find(([value]) => value === place.parameters[parameter]) ?? options[0])[0];
}

export function choices(place, parameter, label, options, current = chosen(place, parameter, options)) {
  const link = ([value, title]) => {
    const href = addressWith(place, { [parameter]: value });
    return h("a", { href, "aria-current": value === current && "true" }, title);
  };
  return h("div.row", h("small", label), h("nav.choices", { "aria-label": label }, options.map(link)));
}
