/* Linked against NVRTC, this stands for a release that does not import the calls which cuKiln hooks. */
int cukiln_unhookable_nvrtc(void) { return 0; }
