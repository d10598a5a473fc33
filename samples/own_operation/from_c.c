/* The same operation by name, in place. A program that does not link it calls cukiln_load_operations. */
#include <cukiln/cukiln.h>
#include <stdio.h>
#include <stdlib.h>

static void check(cukiln_status status) {
  if (status == CUKILN_OK) return;
  fprintf(stderr, "%s\n", cukiln_error_message());
  exit(1);
}

int main(void) {
  float values[8] = {1000};
  int64_t shape[] = {1, 8};
  cukiln_runtime* runtime;
  cukiln_call* call;
  cukiln_buffer* buffer;
  check(cukiln_runtime_create(NULL, &runtime));
  check(cukiln_call_create(runtime, "engine.soft_cap", &call));
  check(cukiln_buffer_create(sizeof values, &buffer));
  check(cukiln_buffer_upload(buffer, values, sizeof values));

  const DLTensor x = {cukiln_buffer_data(buffer), {kDLCUDA, 0}, 2, {kDLFloat, 32, 1}, shape, NULL, 0};
  check(cukiln_call_set_tensor(call, "x", &x));
  check(cukiln_call_set_tensor(call, "out", &x));
  check(cukiln_call_run(call, NULL));
  check(cukiln_buffer_download(buffer, values, sizeof values));
  printf("1000 is capped to %g\n", values[0]);

  cukiln_buffer_destroy(buffer);
  cukiln_call_destroy(call);
  cukiln_runtime_destroy(runtime);
  return values[0] != 30.0F;
}
