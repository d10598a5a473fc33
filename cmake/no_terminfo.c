/* LLVM Support before version 19 asks terminfo whether a terminal has colours, which cuKiln never uses.
   Answering here keeps libtinfo off the list of what the libraries need in order to load. */
int setupterm(char* name, int descriptor, int* error) {
  (void)name, (void)descriptor;
  *error = -1;
  return -1;
}

int tigetnum(char* capability) {
  (void)capability;
  return -1;
}

void* set_curterm(void* terminal) { return terminal; }

int del_curterm(void* terminal) {
  (void)terminal;
  return 0;
}
