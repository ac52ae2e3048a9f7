# In place of CANN's package: the language ASC is C++ on the CPU model, and torch_npu is npu.h.
list(APPEND CMAKE_MODULE_PATH ${CMAKE_CURRENT_LIST_DIR})
set(CMAKE_ASC_COMPILER_ENV_VAR ASC)
foreach(library tiling_api platform torch_npu)
    add_library(${library} INTERFACE IMPORTED)
endforeach()
target_link_libraries(platform INTERFACE $ENV{MODEL_CORE})
target_compile_options(torch_npu INTERFACE -Wall -Werror -Wno-unused "SHELL:-include ${CMAKE_CURRENT_LIST_DIR}/npu.h")
