// Writes the JSON Schema for editors. A test fails when it is out of date.
import fs from 'node:fs';
import { jsonSchema } from '../dist/config/schema.js';

fs.writeFileSync(
  new URL('../config/gateway.schema.json', import.meta.url),
  `${JSON.stringify(jsonSchema(), null, 1)}\n`,
);
