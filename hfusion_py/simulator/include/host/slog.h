// CANN's system log, on which repositories build their own macros.
#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include "journal.h"

#define DLOG_DEBUG 0
#define DLOG_INFO 1
#define DLOG_WARN 2
#define DLOG_ERROR 3
#define DLOG_EVENT 16
#define DLOG_TYPE_DEBUG 0
#define MSG_LENGTH 1024
// Labels, which the repositories' CMake defines.
#ifndef OPS_UTILS_LOG_SUB_MOD_NAME
#define OPS_UTILS_LOG_SUB_MOD_NAME "OP_TILING"
#endif
#ifndef OPS_UTILS_LOG_PACKAGE_TYPE
#define OPS_UTILS_LOG_PACKAGE_TYPE ""
#endif
#ifndef OP
enum { OP = 63 };
#endif

inline int CheckLogLevel(int, int level) { return level == DLOG_WARN || level == DLOG_ERROR; }
inline int AlogCheckDebugLevel(int module, int level) { return CheckLogLevel(module, level); }
#define DlogRecord(module, level, ...) ::npu_model::Log(::npu_model::Site::Here(), __VA_ARGS__)
#define AlogRecord(module, type, level, ...) DlogRecord(module, level, __VA_ARGS__)
// Each repeats a line of the log.
#define REPORT_INNER_ERR_MSG(...) ((void)0)
#define REPORT_INNER_ERROR(...) ((void)0)
#define REPORT_CALL_ERROR(...) ((void)0)
#define REPORT_PREDEFINED_ERR_MSG(...) ((void)0)
