import fs from 'node:fs';
import { LRUCache } from 'lru-cache';
import { type Document, isMap, isNode, isScalar, isSeq, LineCounter, parseDocument, Scalar, visit } from 'yaml';
import { decodeText } from '../rules/json.js';
import { codeOf, messageOf } from '../system/log.js';
import { type Environment, expand, splitCommand } from './command.js';
import { blamingKey, ConfigError, type KeyPath, keyName, locatingProblems, ProblemError } from './problems.js';

const MAX_FILE_BYTES = 1024 * 1024;
/** The keys under which a value such as 007 or 1.10 is text, and must stay as it was typed. */
const LITERAL_TEXT = /^(workers\.(env|command|health_headers)|.*\.(secret|token|cookie)$|runtime_dir)/;
const HINTS: Record<string, string> = {
  TAB_AS_INDENT: 'Indent with spaces.',
  DUPLICATE_KEY: 'Keep one of them.',
  MULTIPLE_DOCS: 'Keep one document.',
  BLOCK_AS_IMPLICIT_KEY: 'Check the indentation, and put quotes around a value that holds ": ".',
  UNEXPECTED_TOKEN: 'Inside [ ] or { }, put quotes around a value that holds braces.',
  MISSING_CHAR: 'Inside [ ] or { }, put quotes around a value that holds braces.',
};

interface Parsed {
  readonly document: Document;
  readonly lines: LineCounter;
  readonly text: string;
  /** The contents before variables are filled in, once they have been asked for. */
  plain?: unknown;
}

/** Parsed files, by their text. A start reads each preset several times, and parsing is slow while the code is cold. */
const parsed = new LRUCache<string, Parsed>({
  max: 8,
  memoMethod(text) {
    const lines = new LineCounter();
    const document = parseDocument(text, { lineCounter: lines, merge: true, prettyErrors: false, logLevel: 'error' });
    return { document, lines, text };
  },
});

/** A YAML file that can say on which line a key stands. */
export class YamlFile {
  readonly #parsed: Parsed;

  constructor(readonly path: string) {
    // Text copied from a web page is often indented with no-break spaces.
    const text = decodeText(read(path))
      .replace(/\r\n?/g, '\n')
      .replace(/^[ \u00a0]+/gm, (indent) => ' '.repeat(indent.length));
    this.#parsed = parsed.memo(text.replace(/:\u00a0/g, ': '));
  }

  /** Reads the text at one key, even if the rest of the file is broken. */
  peek(path: string[], env: Environment): string | undefined {
    const node = this.#parsed.document.getIn(path, true);
    if (!isScalar(node) || node.value === null) return undefined;
    return this.locatingProblems(() => blamingKey(path, () => expand(node.source ?? String(node.value), env)));
  }

  /** The value of one key, with its variables as they were written. */
  asWritten(key: string): unknown {
    return this.#parsed.document.toJS()?.[key];
  }

  /** The contents, with variables filled in. */
  value(env: Environment): unknown {
    this.#parsed.plain ??= this.#toPlain();
    return this.locatingProblems(() => this.#expandAll(this.#parsed.plain, [], env));
  }

  /** Runs `work`, and adds this file's name and line to each problem that it throws. */
  locatingProblems<Result>(work: () => Result, overridden: (path: KeyPath) => boolean = () => false): Result {
    return locatingProblems(work, (path) =>
      overridden(path) ? 'the command line' : `${this.path}:${this.#lineOf(path)}`,
    );
  }

  #toPlain(): unknown {
    const [error] = this.#parsed.document.errors;
    if (error) {
      const fence = this.#parsed.text.split('\n').findIndex((line) => line.startsWith('```'));
      if (fence >= 0)
        throw new ConfigError(`${this.path}:${fence + 1}: this is a Markdown fence. Remove the lines with \`\`\`.`);
      const cause = error.message.replace(/; please use .*/, '');
      throw new ConfigError(
        `${this.path}:${this.#parsed.lines.linePos(error.pos[0]).line}: ${cause}. ${HINTS[error.code] ?? ''}`.trim(),
      );
    }
    const document = this.#parsed.document.clone();
    visit(document, {
      // YAML reads a bare {port} as a map.
      Map: (_, node) => {
        const [pair] = node.items;
        const isPlaceholder = node.flow && node.items.length === 1 && pair?.value === null && isScalar(pair.key);
        return isPlaceholder ? new Scalar(`{${pair.key}}`) : undefined;
      },
    });
    try {
      return document.toJS() ?? {};
    } catch (failure) {
      throw new ConfigError(
        `${this.path}:1: ${messageOf(failure)}. Put quotes around a value that starts with * or &.`,
      );
    }
  }

  /** Gives a copy. */
  #expandAll(value: unknown, path: KeyPath, env: Environment): unknown {
    const key = keyName(path);
    if (path.length > 64)
      throw new ProblemError({ path: path.slice(0, 3), message: 'contains itself, or is nested too deeply' });
    if (typeof value === 'string') {
      const substitute = (text: string) => expand(text, env);
      return blamingKey(path, () => (key === 'workers.command' ? splitCommand(value, substitute) : substitute(value)));
    }
    if (Array.isArray(value)) return value.map((item, index) => this.#expandAll(item, [...path, index], env));
    if (typeof value === 'object' && value !== null) {
      // A section whose keys are all commented out, or a key with no value, is as good as absent.
      const entries = Object.entries(value).filter(([, item]) => item !== null || path.length > 1);
      return Object.fromEntries(entries.map(([name, item]) => [name, this.#expandAll(item, [...path, name], env)]));
    }
    const node = LITERAL_TEXT.test(key) ? this.#parsed.document.getIn(path, true) : undefined;
    return isScalar(node) ? (node.source ?? value) : value;
  }

  #lineOf(path: KeyPath): number {
    let node: unknown = this.#parsed.document.contents;
    let offset = 0;
    for (const key of path) {
      const pair = isMap(node) ? node.items.find((item) => String(item.key) === key) : undefined;
      node = isSeq(node) ? node.items[key as number] : pair?.value;
      const place = pair?.key ?? node;
      if (!isNode(place)) break;
      offset = place.range?.[0] ?? offset;
    }
    return Math.max(1, this.#parsed.lines.linePos(offset).line);
  }
}

function read(path: string): Buffer {
  try {
    const stats = fs.statSync(path);
    if (stats.size > MAX_FILE_BYTES) throw new Error('it is larger than the limit of 1 MiB');
    if (stats.isCharacterDevice()) throw new Error('it is a device');
    return fs.readFileSync(path);
  } catch (error) {
    const cause =
      codeOf(error) === 'ENOENT' ? 'there is no such file. Name one with -c, or see --help' : messageOf(error);
    throw new ConfigError(`cannot read ${path}: ${cause}`);
  }
}
