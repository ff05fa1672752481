"""One module for each wire format. They only translate, and do no I/O."""
