// Hides the credentials in what a journal holds. They are known by their names, so one under a harmless name is shown.

const HIDDEN = '(hidden)';
const SECRET_NAME = /auth|token|secret|pass|pwd|key|cookie|credential|session|signature|jwt|csrf|xsrf|^sid$|^code$/i;

export function hideInFields(fields: [string, string][]): [string, string][] {
  return fields.map(([name, value]) => [name, SECRET_NAME.test(name) ? HIDDEN : hideInTarget(value)]);
}

export function hideInTarget(target: string): string {
  return target.replace(/(?<=[?&])([^=&]*)=[^&]*/g, (pair, name) =>
    SECRET_NAME.test(name) ? `${name}=${HIDDEN}` : pair,
  );
}

/** Only JSON is shown, since nothing in other text says what is a credential. */
export function hideInBody(text: string): string {
  return text === '' ? text : (hideInJson(text) ?? `(${text.length} characters hidden)`);
}

function hideInJson(text: string): string | undefined {
  const hide = (name: string, value: unknown) => {
    if (SECRET_NAME.test(name)) return HIDDEN;
    // A tool's arguments and results are often JSON inside a string.
    return typeof value === 'string' ? (hideInJson(value) ?? hideInTarget(value)) : value;
  };
  try {
    return /^\s*[{[]/.test(text) ? JSON.stringify(JSON.parse(text), hide) : undefined;
  } catch {
    return undefined;
  }
}
