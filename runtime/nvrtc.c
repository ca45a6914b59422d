#include "runtime/nvrtc.h"

#include <locale.h>
#include <stdio.h>
#include <string.h>

static tk_status report_log(const Nvrtc *nvrtc, Program program, const CallSite *site, int code) {
  size_t size;
  Bytes log = {0};
  if (!nvrtc->nvrtcGetProgramLogSize(program, &size) && bytes_make(size, &log) == TK_OK)
    nvrtc->nvrtcGetProgramLog(program, log.data);
  for (size = log.data ? strlen(log.data) : 0; size && log.data[size - 1] == '\n';)
    log.data[--size] = 0;
  tk_status status = nvrtc_check(nvrtc, site, code, log.data);
  free(log.data);
  return status;
}

static tk_status run_compiler(const Nvrtc *nvrtc, Program program,
                              const NvrtcCompilation *compilation) {
  int given = 0, count = 0;
  while (compilation->options && compilation->options[given]) given++;
  const char *options[given + 7];
  char arch[48];
  snprintf(arch, sizeof arch, "--gpu-architecture=sm_%d%s", compilation->arch,
           compilation->arch_specific ? "a" : "");
  options[count++] = arch;
  options[count++] = "--modify-stack-limit=false";
  if (nvrtc->version >= 12090) options[count++] = "--no-cache"; // else it would start the driver
  if (compilation->generated) {
    options[count++] = "--std=c++17";
    options[count++] = "--fmad=false";
    options[count++] = "-default-device"; // else it takes a generic lambda for host code
    if (nvrtc->version >= 12040) options[count++] = "-minimal";
  }
  for (int i = 0; i < given; i++) options[count++] = compilation->options[i];
  locale_t callers = uselocale(NULL); // NVRTC 12.0 leaves the thread in the C locale
  int code = nvrtc->nvrtcCompileProgram(program, count, options);
  uselocale(callers);
  return code ? report_log(nvrtc, program, CALL_SITE(nvrtcCompileProgram), code) : TK_OK;
}

static tk_status build(const Nvrtc *nvrtc, Program program, const NvrtcCompilation *compilation,
                       Bytes *code) {
  size_t size;
  TRY(run_compiler(nvrtc, program, compilation));
  if (compilation->ptx) {
    TRY(NVRTC(nvrtc, nvrtcGetPTXSize, program, &size));
    TRY(bytes_make(size - 1, code));
    return NVRTC(nvrtc, nvrtcGetPTX, program, code->data);
  }
  TRY(NVRTC(nvrtc, nvrtcGetCUBINSize, program, &size));
  if (!size) return fail(TK_ERROR_COMPILE, "NVRTC makes no cubin with these options");
  TRY(bytes_make(size, code));
  return NVRTC(nvrtc, nvrtcGetCUBIN, program, code->data);
}

tk_status nvrtc_compile(const NvrtcCompilation *compilation, Bytes *code) {
  Program program;
  *code = (Bytes){0};
  const Nvrtc *nvrtc;
  TRY(nvrtc_choose(compilation->arch, compilation->runs_here, &nvrtc));
  TRY(NVRTC(nvrtc, nvrtcCreateProgram, &program, compilation->source, compilation->name, 0, NULL,
            NULL));
  tk_status status = build(nvrtc, program, compilation, code);
  int destroyed = nvrtc->nvrtcDestroyProgram(&program);
  if (status == TK_OK) status = nvrtc_check(nvrtc, CALL_SITE(nvrtcDestroyProgram), destroyed, NULL);
  if (status != TK_OK) {
    free(code->data);
    *code = (Bytes){0};
  }
  return status;
}
