/* Fills a matrix with a template of your own and quantises it with a shipped operation, from C99:
 *
 *   cc -std=c99 main.c $(pkg-config --cflags --libs cukiln)
 *
 * Without a GPU it compiles the template and asks for the outputs' sizes, and launches nothing. */
#include <cukiln/cukiln.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROWS = 16, WIDTH = 512 };

static const char* const fill_source =
    "template <class T, int kWidth> __global__ void fill(T* x, float value) {"
    "  x[blockIdx.x * kWidth + threadIdx.x] = T(value);"
    "}";
static const char* const fill_name = "fill<float, 512>";

static void check(cukiln_status status) {
  if (status == CUKILN_OK) return;
  fprintf(stderr, "%s: %s\n%s", cukiln_status_name(status), cukiln_error_message(), cukiln_error_log());
  exit(1);
}

static void fill(cukiln_runtime* runtime, const cukiln_template* source, void* x, float value) {
  cukiln_kernel* kernel;
  check(cukiln_kernel_load(runtime, source, fill_name, NULL, &kernel));
  cukiln_launch_config config = CUKILN_LAUNCH_CONFIG_INIT;
  config.grid[0] = ROWS;
  config.block[0] = WIDTH;
  const void* arguments[] = {&x, &value};
  const uint32_t sizes[] = {sizeof x, sizeof value};
  check(cukiln_kernel_launch(kernel, &config, arguments, sizes, 2));
  cukiln_kernel_destroy(kernel);
}

/* Asks what an output looks like, and gives it memory where there is a GPU. */
static cukiln_buffer* add_output(cukiln_call* call, const char* name) {
  DLTensor tensor;
  size_t bytes;
  cukiln_buffer* buffer = NULL;
  check(cukiln_call_layout(call, name, &tensor, &bytes));
  printf("%s needs %zu bytes\n", name, bytes);
  if (cukiln_has_gpu()) check(cukiln_buffer_create(bytes, &buffer));
  tensor.data = cukiln_buffer_data(buffer);
  check(cukiln_call_set_tensor(call, name, &tensor));
  return buffer;
}

int main(void) {
  cukiln_runtime* runtime;
  cukiln_template* source;
  cukiln_buffer* values = NULL;
  check(cukiln_runtime_create(NULL, &runtime));
  check(cukiln_template_from_string(fill_source, NULL, &source));
  if (cukiln_has_gpu()) {
    check(cukiln_buffer_create(sizeof(float) * ROWS * WIDTH, &values));
    fill(runtime, source, cukiln_buffer_data(values), 896.0F);
  } else {
    check(cukiln_compile(runtime, source, fill_name, "sm_90a"));
  }

  int64_t shape[] = {ROWS, WIDTH};
  const DLTensor x = {cukiln_buffer_data(values), {kDLCUDA, 0}, 2, {kDLFloat, 32, 1}, shape, NULL, 0};
  cukiln_call* cast;
  check(cukiln_call_create(runtime, "quant.per_token_cast", &cast));
  check(cukiln_call_set_option(cast, "fmt", "e4m3"));
  check(cukiln_call_set_integer(cast, "num_per_channels", 128));
  check(cukiln_call_set_tensor(cast, "x", &x));
  cukiln_buffer* out = add_output(cast, "out");
  cukiln_buffer* out_sf = add_output(cast, "out_sf");

  int status = 0;
  if (cukiln_has_gpu()) {
    float scale;
    check(cukiln_call_run(cast, NULL));
    check(cukiln_buffer_download(out_sf, &scale, sizeof scale));
    printf("the first scale is 896 / 448 = %g\n", scale);
    status = scale != 2.0F;
  } else {
    printf("there is no GPU, so nothing was launched\n");
  }

  cukiln_buffer_destroy(out_sf);
  cukiln_buffer_destroy(out);
  cukiln_buffer_destroy(values);
  cukiln_call_destroy(cast);
  cukiln_template_destroy(source);
  cukiln_runtime_destroy(runtime);
  return status;
}
