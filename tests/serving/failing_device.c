/* Preloaded into the server, this stands for a GPU on which a request fails while the file FAIL_REQUESTS exists, and
 * whose context is lost once FAIL_DEVICE does. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <laneway/laneway.h>
#include <stdlib.h>
#include <unistd.h>

static void* real(const char* name) { return dlsym(dlopen("liblaneway.so.0", RTLD_NOW | RTLD_NOLOAD), name); }

laneway_status laneway_future_get(const laneway_future* future, laneway_tensor** results) {
  if (access(getenv("FAIL_REQUESTS"), F_OK) == 0) return LANEWAY_DEVICE_ERROR;
  return ((__typeof__(&laneway_future_get))real("laneway_future_get"))(future, results);
}

laneway_status laneway_runtime_synchronize(const laneway_runtime* runtime) {
  (void)runtime;
  return access(getenv("FAIL_DEVICE"), F_OK) == 0 ? LANEWAY_DEVICE_ERROR : LANEWAY_OK;
}
