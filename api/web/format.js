const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
const RESOURCE_TITLES = new Map([
  ["cpu", "CPU"],
  ["memory", "Memory"],
  ["pods", "Pod slots"],
]);
const RESOURCE_PLACES = new Map([
  ["cpu", -2],
  ["memory", -1],
  ["pods", 1],
]);

const formatter = (least, most) =>
  new Intl.NumberFormat("en", { minimumFractionDigits: least, maximumFractionDigits: most }).format;
const [toOneDecimal, toThreeDecimals] = [formatter(0, 1), formatter(0, 3)];
const [largePrice, smallPrice] = [formatter(2, 2), formatter(2, 4)];

export const number = toOneDecimal;
export const sum = (values) => values.reduce((total, value) => total + value, 0);
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : noun.endsWith("x") ? "es" : "s"}`;

/** A catalog names no currency, so neither does the page. */
export const price = (value) => (value >= 10 ? largePrice : smallPrice)(value);

export const percent = (part) => `${Math.round(part * 100)}%`;
export const finePercent = (part) => `${toOneDecimal(part * 100)}%`;
export const moment = (time) => `${time.slice(0, 10)} ${time.slice(11, 19)} UTC`;
export const when = ({ time, revision }) => (time ? moment(time) : `revision ${number(revision)}`);
export const resourceTitle = (resource) => RESOURCE_TITLES.get(resource) ?? resource;

export function byImportance(resources) {
  const place = (resource) => RESOURCE_PLACES.get(resource) ?? 0;
  return resources.toSorted((a, b) => place(a) - place(b));
}

/** How to write amounts of about this size: [a function that gives the figure, the unit]. */
function scale(resource, size) {
  if (resource === "cpu") {
    const digits = size >= 100_000 ? toOneDecimal : toThreeDecimals;
    return [(each) => digits(each / 1000), " cores"];
  }
  if (!/^(memory$|ephemeral-storage$|hugepages-)/.test(resource)) return [number, ""];
  const power = Math.min(Math.floor(Math.log2(size || 1) / 10), BYTE_UNITS.length - 1);
  return [(each) => toOneDecimal(each / 1024 ** power), ` ${BYTE_UNITS[power]}`];
}

const withUnit = (figures, unit) => `${figures.join(" of ")}${unit}`.replace(/(?<=^1| 1) cores/, " core");

/** Such as "1.5 of 16 GiB": every amount in the unit that suits the last. */
export function amount(resource, ...amounts) {
  const [figure, unit] = scale(resource, amounts.at(-1));
  return withUnit(amounts.map(figure), unit);
}

/** Amounts that stand side by side, in the unit that suits the least. One that is not given is "". */
export function inOneUnit(resource, ...amounts) {
  const given = amounts.filter((each) => each > 0);
  const [figure, unit] = scale(resource, given.length && Math.min(...given));
  return amounts.map((each) => (each === undefined ? "" : withUnit([figure(each)], unit)));
}

export function requests(amounts) {
  const asked = byImportance(Object.keys(amounts)).filter((name) => amounts[name] && name !== "pods");
  const named = (name) => (name === "cpu" || name === "memory" ? "" : ` ${name}`);
  return asked.map((name) => amount(name, amounts[name]) + named(name)).join(" · ") || "nothing";
}
