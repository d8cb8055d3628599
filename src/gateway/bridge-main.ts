// A gateway that is upgraded in place starts its bridges from this path, whichever release is on disk. So it stays here.
import '../stdio/main.js';
