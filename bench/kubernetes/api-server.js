// npm run bench:manifests
// A real API server must accept what `init --kubernetes` writes, under strict validation and the restricted pod security
// standard, and the real controllers must make its pods. There is no node, so no pod runs.
// All of it runs in a network namespace that has only loopback, so it can reach nothing else.
import assert from 'node:assert/strict';
import { execFileSync, spawnSync } from 'node:child_process';
import { generateKeyPairSync, randomUUID } from 'node:crypto';
import fs from 'node:fs';
import { networkInterfaces } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { secretCommand } from '../../test/support/manifests.js';
import { ROOT, Site, waitFor } from '../../test/support/site.js';

const PREFIX = join(ROOT, '.tools/kubernetes');
const SERVER = 'https://127.0.0.1:6443';

function installAndIsolate() {
  const create = 'create -y -q --override-channels -c conda-forge kubernetes-server kubernetes-client etcd -p';
  if (!fs.existsSync(PREFIX)) execFileSync('micromamba', [...create.split(' '), PREFIX], { stdio: 'inherit' });
  const again = [process.execPath, fileURLToPath(import.meta.url), '--isolated'];
  process.exitCode = spawnSync('unshare', ['--map-root-user', '--net', ...again], { stdio: 'inherit' }).status ?? 1;
}

async function startControlPlane(site, shell) {
  const token = randomUUID();
  const { privateKey } = generateKeyPairSync('rsa', { modulusLength: 2048 });
  fs.writeFileSync(join(site.dir, 'accounts.key'), privateKey.export({ type: 'pkcs1', format: 'pem' }));
  fs.writeFileSync(join(site.dir, 'tokens.csv'), `${token},admin,admin,system:masters\n`);
  const start = (line) => site.spawn(line.split(/\s+/));
  start(
    'etcd --data-dir etcd --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379',
  );
  start(`kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address 127.0.0.1 --advertise-address 127.0.0.1
    --endpoint-reconciler-type none --cert-dir certs --token-auth-file tokens.csv --service-cluster-ip-range 10.96.0.0/24
    --service-account-issuer ${SERVER} --service-account-key-file accounts.key
    --service-account-signing-key-file accounts.key`);
  shell(`kubectl config set-cluster own --server ${SERVER} --certificate-authority certs/apiserver.crt
    kubectl config set-credentials admin --token ${token}
    kubectl config set-context own --cluster own --user admin --namespace app
    kubectl config use-context own`);
  await waitFor(() => shell('kubectl get --raw /readyz 2>&1 || true') === 'ok', 300_000);
  start(`kube-controller-manager --kubeconfig kubeconfig --secure-port 0 --leader-elect=false
    --controllers deployment,replicaset,statefulset,serviceaccount,disruption`);
}

async function check(site) {
  execFileSync('ip', ['link', 'set', 'lo', 'up']);
  assert.deepEqual(Object.keys(networkInterfaces()), ['lo']);
  site.env = { PATH: `${PREFIX}/bin:${process.env.PATH}`, HOME: site.dir, KUBECONFIG: join(site.dir, 'kubeconfig') };
  const shell = (script) =>
    execFileSync('sh', ['-ec', script], { cwd: site.dir, env: site.env, encoding: 'utf8', stdio: 'pipe' });
  const get = (what) => JSON.parse(shell(`kubectl get ${what} -o json`));
  assert.equal((await site.cli('init', '--kubernetes', '--preset', 'mcp')).code, 0);
  await startControlPlane(site, shell);
  const restricted = ['enforce', 'warn'].map((mode) => `pod-security.kubernetes.io/${mode}=restricted`).join(' ');
  shell(`kubectl create namespace app; kubectl label namespace app ${restricted}`);

  const apply = 'kubectl apply --validate=strict --warnings-as-errors';
  console.log(shell(`kubectl version; etcd --version; ${secretCommand(site.dir)}; ${apply} -k kubernetes`));
  await waitFor(() => get('pods').items.length === 4 && get('pdb/session-gateway').status.expectedPods === 3, 300_000);
  for (const { spec } of get('pods').items) {
    for (const { name, key } of spec.containers[0].env.flatMap((each) => each.valueFrom.secretKeyRef ?? []))
      assert(get(`secret/${name}`).data[key], key);
    for (const { name } of (spec.volumes ?? []).flatMap((each) => each.configMap ?? [])) get(`configmap/${name}`);
  }
  console.log(shell('kubectl get pods,pdb'));

  const applyChanged = (change) => () => shell(`kubectl kustomize kubernetes | sed '${change}' | ${apply} -f -`);
  assert.throws(applyChanged('s/minReadySeconds/minReady/'), /unknown field/);
  assert.throws(applyChanged('s/Escalation: false/Escalation: true/'), /violate PodSecurity/);
  console.log('It refuses a misspelt field, and a container that may gain privileges.');
}

if (process.argv.includes('--isolated')) {
  const site = new Site();
  await check(site).finally(() => site.dispose());
} else installAndIsolate();
