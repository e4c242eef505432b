// Figures as text. One that is missing stays missing, and never becomes 0.

const known = (format) => (value, ...more) => (value === null || value === undefined ? null : format(value, ...more));

export const fixed = known((value, digits = 2) => value.toFixed(digits));
export const brief = known((value) => String(Number(value.toPrecision(3))));
export const count = known((value) => value.toLocaleString("en"));
export const percent = known((value, digits = 1) => `${(100 * value).toFixed(digits)}%`);
export const when = known((time) => new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" }));
export const clock = known((time) => new Date(time).toLocaleTimeString("en-GB"));
export const duration = known((value) => (value < 90 ? `${brief(value)} s` : value < 5400 ? `${Math.round(value / 60)} min` : `${fixed(value / 3600, 1)} h`));
export const bytes = known((value) => {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, value)) / 3));
  return `${brief(value / 1000 ** power)} ${["bytes", "kB", "MB", "GB", "TB"][power]}`;
});
export const shortId = (id) => id.slice(0, 12);
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const shortJudge = (title) => title.split(" (")[0];
export const ratings = (record) => record.ratings.filter((own) => own.rating !== null).map((own) => `${fixed(own.rating, 0)} (${shortJudge(own.judge)})`).join(", ");
