// Numbers as the page writes them.

const rounded = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const exact = new Intl.NumberFormat("en");

export const approximate = (value) => rounded.format(value);

export const counted = (count, noun) => `${exact.format(count)} ${noun}${count === 1 ? "" : "s"}`;
