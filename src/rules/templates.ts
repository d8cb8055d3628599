// Fills the `{placeholders}` in the templates of keys, refusals and the app's close.
const PLACEHOLDER = /\{([A-Za-z][^{}\s"]*)\}/g;
const KNOWN = /^(id|kind|message|worker|worker_id|session|cookie|path|(json|header|query|path|token)\.[^?]+)\??$/;

type Lookup = (name: string) => unknown;

/** The names that a template, or a JSON value made of templates, asks for. Throws on an unknown name. */
export function placeholdersIn(template: unknown): string[] {
  if (typeof template === 'object' && template !== null) return Object.values(template).flatMap(placeholdersIn);
  if (typeof template !== 'string') return [];
  return [...template.matchAll(PLACEHOLDER)].map(([, name = '']) => {
    if (KNOWN.test(name)) return name.replace(/\?$/, '');
    throw new Error(
      `{${name}} is unknown. Use {id}, {kind}, {message}, {worker}, {worker_id}, {session}, {cookie}, {path}, or {json.…}, {header.…}, {query.…}, {path.…}, {token.…}`,
    );
  });
}

/** Undefined if a value is missing, unless its placeholder ends in `?`. Values are never read as templates. */
export function fillText(
  template: string,
  lookup: Lookup,
  encode = (text: string, _name: string) => text,
): string | undefined {
  let missing = false;
  const text = template.replace(PLACEHOLDER, (_, placeholder: string) => {
    const optional = placeholder.endsWith('?');
    const name = optional ? placeholder.slice(0, -1) : placeholder;
    const value = lookup(name);
    if (value !== undefined && value !== null)
      return encode(typeof value === 'string' ? value : JSON.stringify(value), name);
    missing ||= !optional;
    return '';
  });
  return missing ? undefined : text;
}

/**
 * A string that is one placeholder takes the value's own type. A missing value drops its field, or with `?` is null.
 */
export function fillJson(template: unknown, lookup: Lookup): unknown {
  if (typeof template === 'string') {
    const whole = /^\{([A-Za-z][^{}\s"?]*)(\?)?\}$/.exec(template);
    if (!whole?.[1]) return fillText(template, lookup);
    const value = lookup(whole[1]);
    return value === undefined && whole[2] ? null : value;
  }
  if (Array.isArray(template)) return template.map((item) => fillJson(item, lookup));
  if (typeof template !== 'object' || template === null) return template;
  return Object.fromEntries(Object.entries(template).map(([name, value]) => [name, fillJson(value, lookup)]));
}

/** Raw name and value pairs. A header is left out if a value is missing or could break out of its line. */
export function fillHeaders(templates: Record<string, string> | undefined, lookup: Lookup): string[] {
  const fields: string[] = [];
  for (const [name, template] of Object.entries(templates ?? {})) {
    const text = fillText(template, lookup);
    const bytes = text === undefined ? undefined : Buffer.from(text).toString('latin1');
    if (bytes !== undefined && !/[^\t\x20-\x7e\x80-\xff]/.test(bytes)) fields.push(name.toLowerCase(), bytes);
  }
  return fields;
}
