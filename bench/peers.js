// The proxies that benchmarks run beside the gateway.
import fs from 'node:fs';
import { debianProgram } from '../scripts/tools.js';
import { send } from '../test/support/client.js';
import { waitFor } from '../test/support/site.js';

export const COOKIE = 'Counter___counter';

export async function answers(port) {
  await waitFor(() => send(`http://127.0.0.1:${port}`, '/held').catch(() => false));
}

const ID_IN_COOKIE = "word(1,.),b64dec,json_query('$.session_id')";
const TABLE = 'stick-table type string len 64 size 2m expire 2h';

/** How HAProxy does the job of each of the gateway's presets. */
const STICKINESS = {
  'nemo-gym-resources': `${TABLE}
  acl names_in_body path /seed_session /close_session
  http-request wait-for-body time 5s if names_in_body
  http-request set-var(txn.id) req.body,json_query('$.resources_session_id') if names_in_body
  http-request set-var(txn.id) req.cook(${COOKIE}),${ID_IN_COOKIE} unless { var(txn.id) -m found }
  stick on var(txn.id)
  stick store-response res.cook(${COOKIE}),${ID_IN_COOKIE}`,
  mcp: `${TABLE}
  stick on req.hdr(mcp-session-id)
  stick store-response res.hdr(mcp-session-id)`,
  browser: 'cookie worker insert indirect nocache',
};

/** HAProxy at its best for this job: one thread, and no redispatch. */
export async function haproxyCommand(site, port, sockets, preset = 'nemo-gym-resources') {
  const config = `
global
  nbthread 1
  maxconn 9900
defaults
  mode http
  retries 0
  timeout connect 5s
  timeout client 1h
  timeout server 1h
  http-reuse always
listen sessions
  bind 127.0.0.1:${port}
  balance roundrobin
  ${STICKINESS[preset]}
${sockets.map((path, index) => `  server w${index} unix@${path} cookie w${index} pool-purge-delay 1s`).join('\n')}
`;
  fs.writeFileSync(`${site.dir}/haproxy.cfg`, config);
  return [await debianProgram('haproxy'), '-db', '-q', '-f', `${site.dir}/haproxy.cfg`];
}

/** One process, and no session logic: stock nginx cannot key on a field inside a cookie. */
export async function nginxCommand(site, port, sockets) {
  const temporary = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map(
    (kind) => `${kind}_temp_path ${site.dir}/nginx-${kind};`,
  );
  const config = `
daemon off; master_process off; pid ${site.dir}/nginx.pid; error_log stderr crit;
events { worker_connections 19900; }
http {
  access_log off; ${temporary.join(' ')}
  keepalive_requests 100000000; keepalive_timeout 1h; client_body_buffer_size 128k;
  map $http_upgrade $tunnel { default upgrade; '' ''; }
  upstream workers { ${sockets.map((path) => `server unix:${path};`).join(' ')} keepalive 256; keepalive_requests 100000000; }
  server {
    listen 127.0.0.1:${port} backlog=16384;
    location / {
      proxy_pass http://workers; proxy_http_version 1.1; proxy_buffering off; proxy_buffer_size 128k; proxy_buffers 4 128k;
      proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection $tunnel;
    }
  }
}`;
  fs.writeFileSync(`${site.dir}/nginx.conf`, config);
  return [await debianProgram('nginx', 'nginx-light'), '-e', 'stderr', '-c', `${site.dir}/nginx.conf`];
}
