import { debianProgram, findProgram, python, valkey } from '../../scripts/tools.js';

export default function setup() {
  process.env.PYTHON = python();
  process.env.GRADIO_PYTHON = python('python-gradio');
  process.env.CHROMIUM ??= findProgram('google-chrome') ?? debianProgram('chromium');
  process.env.VALKEY ??= valkey();
  process.env.IP = debianProgram('ip', 'iproute2');
  process.env.OPENSSL = debianProgram('openssl');
  process.env.PYTHONDONTWRITEBYTECODE = '1';
  // Tests bring their own certificates, and reading these would slow the start of every Node process.
  delete process.env.NODE_EXTRA_CA_CERTS;
}
