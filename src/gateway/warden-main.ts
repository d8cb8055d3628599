// A watchdog runs this path once its gateway is gone, and another release may be on disk by then. So it stays here.
import '../runtime/orphan-watchdog-main.js';
