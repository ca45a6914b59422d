/* What every fallible call of libtkc returns. Include <tkc.h>, which includes this. */
#ifndef TKC_STATUS_H
#define TKC_STATUS_H

typedef enum tk_status {
  TK_OK = 0,
  TK_ERROR_PROGRAM = 1,          /* the .tk source is at fault */
  TK_ERROR_ARGUMENT = 2,         /* an argument does not fit the kernel or the call */
  TK_ERROR_BOUNDS = 3,           /* a stored value depends on an access outside a tensor */
  TK_ERROR_OUT_OF_MEMORY = 4,    /* host or device memory ran out: a smaller job may succeed */
  TK_ERROR_OUT_OF_RESOURCES = 5, /* a launch needs more registers, threads or shared memory */
  TK_ERROR_NO_DEVICE = 6,        /* there is no usable GPU */
  TK_ERROR_DEVICE_LOST = 7,      /* the device is gone, or its context can no longer be used */
  TK_ERROR_COMPILE = 8,          /* NVRTC refused CUDA source; the message holds its log */
  TK_ERROR_LIBRARY = 9,          /* a CUDA library is missing or too old */
  TK_ERROR_DRIVER = 10,          /* any other failed CUDA call */
  TK_ERROR_FILE = 11,            /* a file could not be read or written */
  TK_ERROR_INTERNAL = 12,        /* a fault in tkc itself */
  TK_ERROR_INTERRUPTED = 13      /* the caller's tk_interrupt_hook stopped the evaluator */
} tk_status;

#endif
