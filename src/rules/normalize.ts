// An app may read several spellings as one ID. They must then be one ID here too, or they would reach two workers.

const NORMALIZERS = {
  trim: (id: string) => id.trim(),
  lowercase: (id: string) => id.toLowerCase(),
  /** As Python's `int()` and pydantic read a number: `07`, `+7`, `7.0` and ` 7` are all `7`. */
  integer(id: string) {
    const [, sign, digits] = /^([+-]?)(\d[\d_]*)(?:\.0*)?$/.exec(id.trim()) ?? [];
    const plain = digits?.replaceAll('_', '').replace(/^0+(?=\d)/, '');
    return plain === undefined ? id : `${sign === '-' && plain !== '0' ? '-' : ''}${plain}`;
  },
  /** As Python's `UUID()` reads an ID: in either case, with or without hyphens, braces and `urn:uuid:`. */
  uuid(id: string) {
    const digits = id.toLowerCase().replace(/urn:|uuid:|[{}-]/g, '');
    return /^[\da-f]{32}$/.test(digits) ? digits.replace(/^(.{8})(.{4})(.{4})(.{4})/, '$1-$2-$3-$4-') : id;
  },
};

export type Normalization = keyof typeof NORMALIZERS;
export const NORMALIZATIONS = Object.keys(NORMALIZERS) as [Normalization];

/** An ID that is no number, or no UUID, is left as it is. */
export function normalizeId(id: string, steps: Normalization[]): string {
  return steps.reduce((text, step) => NORMALIZERS[step](text), id);
}
