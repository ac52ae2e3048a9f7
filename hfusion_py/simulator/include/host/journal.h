// Where errors and warnings go. They are kept for the message of a function that fails.
#pragma once

namespace npu_model {

void LogLine(Site, const std::string& line);

template <typename... Arguments>
void Log(Site site, const char* format, Arguments... arguments) {
  char line[1024];
  std::snprintf(line, sizeof(line), format, arguments...);
  LogLine(site, line);
}

}  // namespace npu_model
