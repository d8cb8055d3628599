// Reads what `init --kubernetes` has written, as a cluster would.
import fs from 'node:fs';
import { join } from 'node:path';
import { parse, parseAllDocuments } from 'yaml';

/** `find` gives an object of the kustomization by its kind and name. */
export function readManifests(appDirectory) {
  const read = (name) => fs.readFileSync(join(appDirectory, 'kubernetes', name), 'utf8');
  const kustomization = parse(read('kustomization.yaml'));
  const objects = kustomization.resources.flatMap((name) => parseAllDocuments(read(name)).map((each) => each.toJS()));
  for (const { name, files } of kustomization.configMapGenerator) {
    const data = Object.fromEntries(files.map((file) => [file, read(file)]));
    objects.push({ kind: 'ConfigMap', metadata: { name }, data });
  }
  const find = (kind, name = 'session-gateway') =>
    objects.find((object) => object.kind === kind && object.metadata.name === name);
  return { objects, find };
}

/** The shell command, in the kustomization's first comment, that creates the Secret. */
export function secretCommand(appDirectory) {
  const text = fs.readFileSync(join(appDirectory, 'kubernetes/kustomization.yaml'), 'utf8');
  return text.match(/(?<=^# {3}).*/gm).join('\n');
}

/** The Secret has the keys that its command names, each with a value that stands for the random one. */
export function environmentOf(container, podIp, appDirectory) {
  const keys = secretCommand(appDirectory).match(/(?<=--from-literal=)[\w-]+/g);
  const secret = Object.fromEntries(keys.map((key) => [key, `${key}-0123456789abcdef`]));
  const fields = { 'status.podIP': podIp };
  const valueFrom = ({ secretKeyRef, fieldRef }) => secret[secretKeyRef?.key] ?? fields[fieldRef?.fieldPath];
  return Object.fromEntries(container.env.map((each) => [each.name, each.value ?? valueFrom(each.valueFrom)]));
}

export const portOf = (container, name) => container.ports.find((port) => port.name === name).containerPort;
