import { debianProgram, findProgram, python, valkey } from '../../scripts/tools.js';

export default function setup() {
  process.env.PYTHON = python();
  process.env.CHROMIUM ??= findProgram('google-chrome') ?? debianProgram('chromium');
  process.env.VALKEY ??= valkey();
  process.env.IP = debianProgram('ip', 'iproute2');
  process.env.OPENSSL = debianProgram('openssl');
  process.env.PYTHONDONTWRITEBYTECODE = '1';
}
