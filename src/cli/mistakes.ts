// Turns a wrong command line into one line that says what to type.
//
// yargs finds the mistake, but its sentences name no fix and drop the dashes of flags. It reports them only as text, so
// this file tells them apart by their first words, and `main.ts` pins their language.
import { distance } from 'fastest-levenshtein';
import yargs, { type Argv, type CommandModule } from 'yargs';
import type { GlobalOptions } from './options.js';

type Command = CommandModule<GlobalOptions, GlobalOptions>;

/** What yargs knows of the command that it is parsing. Its published types leave these methods out. */
interface Parser {
  getOptions(): {
    key: Record<string, boolean>;
    alias: Record<string, string[]>;
    array: string[];
    boolean: string[];
    choices: Record<string, string[]>;
  };
  getInternalMethods(): {
    getContext(): { commands: string[]; fullCommands: string[] };
    getUsageInstance(): { getDescriptions(): Record<string, string | undefined> };
  };
}

/** Words that people know from other servers, with what to type here. */
const HABITS = new Map([
  ['start', 'Type "session-gateway run"'],
  ['serve', 'Type "session-gateway run"'],
  ['help', 'Type "session-gateway --help" or "session-gateway COMMAND --help"'],
  ['version', 'Type "session-gateway --version"'],
]);
const FLAG_HABITS = new Map([
  ['port', 'listen'],
  ['host', 'listen'],
  ['bind', 'listen'],
  ['w', 'workers'],
]);

const dashed = (name: string) => (name.length === 1 ? `-${name}` : `--${name}`);
const nameOf = ({ command }: Command) => String(command).replace(/ .*/, '');
const ownWords = (args: string[]) => (args.includes('--') ? args.slice(0, args.indexOf('--')) : args);

/** The known name within a slip of the fingers. The first letters must agree, or uvicorn's `reload` is `preload`. */
function misspelt(typed: string, known: string[]): string | undefined {
  const lower = typed.toLowerCase();
  const cost = (name: string) => distance(lower, name);
  const isNear = (name: string) => name[0] === lower[0] && cost(name) <= Math.min(2, lower.length / 2);
  return known.filter(isNear).toSorted((a, b) => cost(a) - cost(b))[0];
}

/** Names the mistakes that yargs lets by: it makes a list of a repeated flag, and reads `--switch=yes` as false. */
export function overlookedMistake(parser: Argv<unknown>, args: string[], values: object): string | undefined {
  const { key, alias, array, boolean } = (parser as unknown as Parser).getOptions();
  const lists = array.flatMap((name) => [name, ...(alias[name] ?? [])]);
  const [repeated] =
    Object.entries(values).find(([name, value]) => key[name] && Array.isArray(value) && !lists.includes(name)) ?? [];
  if (repeated) return `${dashed(repeated)} is given more than once. Keep one`;
  const valued = boolean.find((name) =>
    ownWords(args).some((word) => word.startsWith(`--${name}=`) && !/=(true|false|no|off|0)$/.test(word)),
  );
  return valued && `--${valued} takes no value. Type it alone`;
}

/** A command line that yargs has refused, with what yargs knew at that moment. */
export class Mistake extends Error {
  readonly #args: string[];
  readonly #name: string;
  readonly #usage: string;
  readonly #flags: string[];
  readonly #choices: Record<string, string[]>;
  readonly #descriptions: Record<string, string | undefined>;

  constructor(message: string, refusing: Argv<unknown>, args: string[]) {
    super(message);
    const parser = refusing as unknown as Parser;
    const { commands, fullCommands } = parser.getInternalMethods().getContext();
    this.#args = ownWords(args);
    this.#name = commands.join(' ');
    this.#usage = [...commands.slice(0, -1), fullCommands.at(-1)].join(' ');
    this.#flags = flagsOf(parser, this.#usage);
    this.#choices = { ...parser.getOptions().choices };
    this.#descriptions = { ...parser.getInternalMethods().getUsageInstance().getDescriptions() };
  }

  advice(commands: Command[]): string {
    const name = this.#name;
    if (name === '') return this.#aboutCommand(commands.map(nameOf));
    const [, kind = '', subject = ''] = /^([^:]+):\s*(.*)$/s.exec(this.message) ?? [];
    if (kind.startsWith('Unknown argument')) return this.#aboutUnknown(subject.split(', '), commands);
    if (kind === 'Not enough arguments following') {
      const about = this.#choices[subject]?.join(', ') ?? this.#descriptions[subject];
      return `${dashed(subject)} needs a value${about ? ` (${about})` : ''}`;
    }
    if (kind === 'Not enough non-option arguments')
      return `${name} needs an argument. Type "session-gateway ${this.#usage}", or add --help for examples`;
    if (kind === 'Missing required argument')
      return `${name} needs a flag. Type "session-gateway ${name} --${subject}"`;
    const [, flag = '', given] = /^Argument: (\S+), Given: "?(.*?)"?, Choices/.exec(subject) ?? [];
    if (given !== undefined) {
      const choices = this.#choices[flag] ?? [];
      const near = misspelt(given, choices);
      return `--${flag} "${given}" is unknown. ${near ? `Did you mean ${near}?` : `Choose from ${choices.join(', ')}`}`;
    }
    return this.message.replace(/^Arguments (\S+) and (\S+) are mutually.*/, '--$1 cannot go with --$2. Keep one');
  }

  #aboutCommand(names: string[]): string {
    const all = `The commands are ${names.join(', ')}`;
    const unknown = /^Unknown arguments?: (.*)/s.exec(this.message)?.[1]?.split(', ');
    const word = this.#args.find((each) => unknown?.includes(each));
    if (word === undefined) return `name a command first, as in "session-gateway run app:app". ${all}`;
    const near = misspelt(word, names);
    const asApp = word.includes(':') ? `Type "session-gateway run ${word}"` : undefined;
    return `"${word}" is not a command. ${HABITS.get(word) ?? asApp ?? (near ? `Did you mean ${near}?` : all)}`;
  }

  /** `unknown` has flags and stray words alike. The one that was typed first is most likely the cause of the others. */
  #aboutUnknown(unknown: string[], commands: Command[]): string {
    const name = this.#name;
    const help = `See "session-gateway ${name} --help"`;
    const bare = (word: string) => word.replace(/^--no-|^--?/, '').replace(/=.*/s, '');
    const typed = this.#args.find((word) => unknown.includes(word.startsWith('-') ? bare(word) : word));
    if (typed === undefined) return `${name} does not take ${unknown.map(dashed).join(', ')}. ${help}`;
    const server = `The server's own command or flags go after "--"`;
    if (!typed.startsWith('-')) {
      const fix = /\.ya?ml$/.test(typed) ? `Type "-c ${typed}"` : name === 'run' ? server : help;
      return `"${typed}" is a word too many for "session-gateway ${this.#usage}". ${fix}`;
    }
    const flag = bare(typed);
    const refused = `${name} has no flag ${typed.replace(/=.*/s, '')}`;
    const near = misspelt(FLAG_HABITS.get(flag) ?? flag, this.#flags);
    if (near) return `${refused}. Did you mean ${dashed(near)}?`;
    const others = commands.filter((command) => flagsOfCommand(command).includes(flag)).map(nameOf);
    if (others.length > 0) return `${refused}, which goes with ${others.join(', ')}. ${help}`;
    return `${refused}. ${name === 'run' ? `${server}. ` : ''}${help}`;
  }
}

/** yargs lists a command's positional arguments among its flags, so those in `usage` are taken out. */
function flagsOf(parser: Parser, usage: string): string[] {
  const positionals: string[] = usage.match(/(?<=[<[])\w+/g) ?? [];
  return Object.keys(parser.getOptions().key).filter((name) => name.length > 1 && !positionals.includes(name));
}

function flagsOfCommand({ builder, command }: Command): string[] {
  return flagsOf((builder as (parser: Argv) => unknown)(yargs([])) as Parser, String(command));
}
