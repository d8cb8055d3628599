export const IS_LONG_FORM = Boolean(process.env.LONG);

/** How often a test repeats something, or on how much: as CI runs it, and with LONG=1. */
export const sized = (short, long) => (IS_LONG_FORM ? long : short);
