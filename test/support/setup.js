import { python } from '../../scripts/tools.js';

export default function setup() {
  process.env.PYTHON = python();
  process.env.PYTHONDONTWRITEBYTECODE = '1';
}
