// Values as people read them. Every time is in one zone: the server's, by which `report` cuts days and months.

export const UNKNOWN = "–";
let clock;

export function useZone(timeZone) {
  const digits = { year: "numeric", month: "2-digit", day: "2-digit", hour: "2-digit", minute: "2-digit", second: "2-digit" };
  clock = new Intl.DateTimeFormat("en", { timeZone, hourCycle: "h23", ...digits });
}

export function moment(stamp) {
  if (!stamp) return null;
  const part = Object.fromEntries(clock.formatToParts(new Date(stamp)).map(({ type, value }) => [type, value]));
  return `${part.year}-${part.month}-${part.day} ${part.hour}:${part.minute}:${part.second}`;
}

export const withLocalTimes = (text) =>
  text.replace(/\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z/g, (stamp) => (clock && Date.parse(stamp) ? moment(stamp) : stamp));

export const day = (stamp) => moment(stamp).slice(0, 10);
export const minute = (stamp) => moment(stamp)?.slice(0, 16);
export const soon = (stamp) => (day(stamp) === day(Date.now()) ? minute(stamp).slice(11) : minute(stamp));

const two = (number) => String(number).padStart(2, "0");
const ifKnown = (show) => (value) => (value === null || value === undefined ? UNKNOWN : show(value));

export function span(seconds) {
  if (seconds === null) return null;
  const whole = Math.round(seconds);
  if (whole < 60) return `${seconds < 10 ? +seconds.toFixed(seconds < 0.1 ? 3 : 1) : whole}s`;
  if (whole < 3600) return `${Math.floor(whole / 60)}m ${two(whole % 60)}s`;
  const hours = Math.floor(whole / 3600);
  return hours < 48 ? `${hours}h ${two(Math.floor(whole / 60) % 60)}m` : `${Math.floor(hours / 24)}d ${hours % 24}h`;
}

export const shortSpan = (seconds) => span(seconds).replace(/ 0+[smh]$/, "");

// From the exact value and half to even, as Python rounds. Otherwise a cost could be a cent off `report`'s.
const formats = {};
const decimals = (number, least, most) =>
  (formats[[least, most]] ??= new Intl.NumberFormat("en", { minimumFractionDigits: least, maximumFractionDigits: most, roundingMode: "halfEven" }))
    .format(number.toFixed(40));
const small = (number, least, most) => (number > 0 && number < 0.5 / 10 ** most ? `<${1 / 10 ** most}` : decimals(number, least, most));

export const amount = ifKnown((number) => small(number, 0, number < 1 ? 3 : 1));
// Figures that stand in a column have as many decimals as its `largest` needs.
export const hours = (number, largest = number) => ifKnown(() => (largest > 0 && largest < 10 ? small(number, 2, 2) : small(number, 1, 1)))(number);
export const money = ifKnown((number) => small(number, 2, 2));
export const percent = ifKnown((number) => `${small(number, 0, 0)}%`);
export const share = ifKnown((part) => percent(100 * part));
export const fineShare = ifKnown((part) => `${small(100 * part, 1, 1)}%`);
export const plural = (count, noun) => `${amount(count)} ${noun}${count === 1 ? "" : "s"}`;

export const size = ifKnown((bytes) => {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  return `${decimals(bytes / 1024 ** power, 0, 1)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
});

export const tally = (counts) => Object.entries(counts).map(([state, count]) => `${amount(count)} ${state.toLowerCase()}`).join(", ");
export const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
export const titled = (key) => key[0].toUpperCase() + key.slice(1).replaceAll("_", " ");

export function someOf(items, most = 8) {
  return items.slice(0, most).join(", ") + (items.length > most ? ` and ${amount(items.length - most)} more` : "");
}
