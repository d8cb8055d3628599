// What a process and its descendants use, read from /proc.
import fs from 'node:fs';

export function memoryBytes(pid, field = 'VmRSS') {
  return 1024 * Number(new RegExp(`${field}:\\s+(\\d+)`).exec(fs.readFileSync(`/proc/${pid}/status`, 'utf8'))[1]);
}
