// JSON in which integers too long for a JavaScript number, such as 64-bit ids, are BigInts.

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?/g;
const LONG = /^-?\d{16,}$/;
const MARK = `$${Math.random()}`;

export function parse(text) {
  const plain = JSON.parse(text);
  if (!/(?<![\d.])\d{16}/.test(text)) return plain;
  const marked = text.replace(TOKEN, (token) =>
    LONG.test(token) && !Number.isSafeInteger(Number(token)) ? `{"${MARK}":"${token}"}` : token,
  );
  return JSON.parse(marked, (_, value) => (value?.[MARK] ? BigInt(value[MARK]) : value));
}

export function stringify(value, indent) {
  const text = JSON.stringify(value, (_, inner) => (typeof inner === "bigint" ? MARK + inner : inner), indent);
  return text.replace(new RegExp(`"\\${MARK}(-?\\d+)"`, "g"), "$1");
}

/** What the user typed into a field; undefined if nothing. */
export function typed(text, field) {
  try {
    return text.trim() ? parse(text) : undefined;
  } catch (error) {
    throw new Error(`${field}: this is not JSON (${error.message})`);
  }
}
