/** Others' text stays text on a terminal: it cannot move the cursor, start a line or turn the writing around. */
export function printable(text: string): string {
  return text.replace(
    /[^\P{Cc}\t]|[\u202a-\u202e\u2066-\u2069]/gu,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}

export function plural(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? '' : 's'}`;
}
