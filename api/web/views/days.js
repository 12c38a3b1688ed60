// Spend by the calendar, in UTC: the fields for two dates, and a column for each day.

import { addressWith } from "../address.js";
import { h } from "../dom.js";
import { price } from "../format.js";
import { card, facts } from "../parts.js";
import { pointable } from "../pointing.js";

const DAY_MS = 86_400_000;
const MOST_DAYS = 366;
const MOST_LABELLED = 8;

const dateOf = (time, laterByMs = 0) => new Date(Date.parse(time) + laterByMs).toISOString().slice(0, 10);
// A period ends just before its `until`, and a reader names the last day that is in it.
const lastDay = (until) => dateOf(until, -1);
const spanning = (first, last) => ({ since: first || "all", until: last && dateOf(last, DAY_MS) });

/** The fields show the period that was summed, or else the dates that were refused. */
export function dateForm(place, spend) {
  const { since, until } = spend.error ? place.parameters : spend;
  const field = (title, time, toDate) => {
    const value = /^\d{4}-/.test(time) && Date.parse(time) >= 0 && toDate(time);
    return h("label", h("small", title), h("input", { type: "date", max: "9998-12-31", value }));
  };
  const form = h("form.fields", field("From", since, dateOf), field("To", until, lastDay), h("button", "Show"));
  const [first, last] = form.elements;
  form.addEventListener("input", () => (last.min = first.value));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    location.hash = addressWith(place, spanning(first.value, last.value));
  });
  return form;
}

export function daysCard(place, { lines, since, until }) {
  const costs = new Map(lines.map((line) => [line.name, line.node_cost]));
  const span = (Date.parse(lastDay(until)) - Date.parse(dateOf(since))) / DAY_MS + 1;
  const length = Math.min(span, MOST_DAYS);
  const days = Array.from({ length }, (_, i) => dateOf(lastDay(until), (i + 1 - length) * DAY_MS));
  const costOf = (day) => costs.get(day) ?? 0;
  const dearest = Math.max(...days.map(costOf));
  const labelled = length <= MOST_LABELLED;
  const column = (day, index) => {
    const attributes = {
      href: addressWith(place, spanning(day, day)),
      tabindex: -1,
      "data-index": index,
      "aria-label": `${day}, ${price(costOf(day))}`,
    };
    const bar = h("i", { style: { "--share": costOf(day) / dearest || 0 } });
    return h("a", attributes, labelled ? [h("b", price(costOf(day))), bar, h("small", day.slice(5))] : bar);
  };
  const details = (index) => facts([[days[index], price(costOf(days[index]))]]);
  return card(
    span > length ? `The last ${length} days` : "By day",
    h("small", `Days in UTC · the dearest cost ${price(dearest)}`),
    pointable(h("div.days", { role: "group", "aria-label": "Days" }, days.map(column)), details),
    !labelled && h("div.row.apart", h("small", days[0]), h("small", days.at(-1))),
  );
}
