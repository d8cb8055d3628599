// A gateway that is upgraded in place starts its fronts from this path, whichever release is on disk. So it stays here.
import '../front-processes/main.js';
