// Stands in for the package string-width in the bundled programs. yargs lays out the help on every run, and that package
// then spends a third of a short command's CPU on Unicode's tables. The help is plain ASCII, as a test holds.
export default function stringWidth(text) {
  return text.length;
}
