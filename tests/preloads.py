"""C++ sources that break the hook on torch's allocator when they are preloaded."""

OTHER_PROFILER = """
void report() __asm__("_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE");
void report() {}
"""
READ_ONLY_VTABLES = r"""
#include <dlfcn.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

extern "C" int mprotect(void* start, size_t size, int access) {
  Dl_info file;
  if (dladdr(start, &file) && strstr(file.dli_fname, "libc10_cuda")) return -1;
  return syscall(SYS_mprotect, start, size, access);
}
"""
