import v8 from 'node:v8';

/**
 * When many objects from one place in the code outlive a collection, as in a burst of slow seeds, V8 makes all later
 * ones in the old generation. Each then keeps its whole request alive until the next full collection, which adds a
 * quarter to a small call's CPU. This turns that off for the whole process, so the library entry does not call it.
 *
 * Call it after the imports. Once a flag has changed, Node has to compile each built-in module that it loads.
 */
export function keepRequestsYoung(): void {
  v8.setFlagsFromString('--no-allocation-site-pretenuring');
}
