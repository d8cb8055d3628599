/** A worker was no longer wanted before it was ready, which is no failure. */
export class BootCancelled extends Error {}

export class BootFailure extends Error {}

/** Another try would end in the same way. */
export class FinalBootFailure extends BootFailure {}
