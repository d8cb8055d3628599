const TIME_UNITS: [RegExp, number][] = [
  [/^(ms|msecs?|milliseconds?)$/, 1],
  [/^(s|secs?|seconds?)$/, 1000],
  [/^(m|mins?|minutes?)$/, 60_000],
  [/^(h|hrs?|hours?)$/, 3_600_000],
  [/^(d|days?)$/, 86_400_000],
];

export function parseDurationMs(text: string): number {
  const lower = text.toLowerCase();
  if (/^\d+(\.\d+)?$/.test(lower)) return Number(lower) * 1000;
  let totalMs = 0;
  const rest = lower.replace(/(\d+(?:\.\d+)?) ?([a-z]+) ?/gy, (_, amount: string, unit: string) => {
    totalMs += Number(amount) * (TIME_UNITS.find(([names]) => names.test(unit))?.[1] ?? Number.NaN);
    return '';
  });
  if (rest === '' && text !== '' && Number.isFinite(totalMs)) return totalMs;
  throw new Error(`"${text}" is not a duration. Write it like 500ms, 30s, 5m, 2h or 1d`);
}
