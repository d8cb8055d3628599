import { onTestFinished } from 'vitest';

/**
 * Plants a fault until the test ends: replaces a module's export, or a class's method or getter, with what `spoil`
 * makes of the real one. A name that no longer exists fails the test, so no fault can go stale unnoticed.
 */
export function plant(owner, name, spoil) {
  const real = Object.getOwnPropertyDescriptor(owner, name);
  if (!real) throw new Error(`there is no ${name} to plant a fault in`);
  const isGetter = real.get && owner[Symbol.toStringTag] !== 'Module';
  const faulty = isGetter ? { get: spoil(real.get) } : { value: spoil(owner[name]) };
  Object.defineProperty(owner, name, { ...faulty, configurable: true });
  onTestFinished(() => void Object.defineProperty(owner, name, real));
}
